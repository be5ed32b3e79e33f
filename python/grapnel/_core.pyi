from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

version: str

class Cancelled(RuntimeError): ...

class Tensor:
    def __init__(
        self, name: str, dtype: str, shape: Sequence[int] | None, array: NDArray[Any] | None
    ) -> None: ...
    name: str
    dtype: str
    shape: list[int] | None

class Options: ...

class LoadOptions:
    def __init__(
        self,
        signature: str,
        feeds: list[Tensor],
        bindings: list[Tensor],
        fetches: list[str],
        price_only: bool,
        tags: str,
        page_title: str,
        /,
    ) -> None: ...

class Cost: ...

class Model:
    @staticmethod
    def load(path: bytes, options: LoadOptions, /) -> Model: ...
    @staticmethod
    def parse(data: bytes, format: str, options: LoadOptions, /) -> Model: ...
    def inputs(self) -> list[Tensor]: ...
    def outputs(self) -> list[Tensor]: ...
    def with_trips(self, trips: int, /) -> Model: ...
    def with_dims(self, dims: dict[str, int], /) -> Model: ...
    def optimize(self, options: Options, feeds: list[Tensor], /) -> tuple[Model, str]: ...
    def compare(
        self,
        devices: list[str],
        precisions: list[str],
        batches: list[int],
        max_time_us: float,
        max_bytes: int,
        prices: str,
        options: Options,
        feeds: list[Tensor],
        /,
    ) -> str: ...
    def place(
        self,
        devices: list[str],
        gbps: float,
        us: float,
        max_bytes: int,
        options: Options,
        feeds: list[Tensor],
        /,
    ) -> str: ...
    def bench(
        self, seconds: float, runs: int, profile: bool, options: Options, feeds: list[Tensor], /
    ) -> str: ...
    def with_max_memory(self, max_bytes: int, /) -> Model: ...
    def training_step(
        self,
        frozen: list[str],
        optimizer: str,
        gpus: int,
        per_node: int,
        node_gbps: float,
        losses: list[str],
        /,
    ) -> Model: ...
    def quantize(
        self,
        data: list[Tensor],
        weights: str,
        block: int,
        float_activations: bool,
        full_range: bool,
        max_error: float,
        explain: bool,
        progress: Callable[[str, int, int], None] | None,
        options: Options,
        /,
    ) -> tuple[Model, str]: ...
    def save(self, path: bytes, /) -> None: ...
    def serialize(self) -> bytes: ...

def calibrate(
    output: str, seconds: float, threads: int, timings: list[str], cards: list[str], credit: str, /
) -> str: ...

class Batches:
    def price(self, batch: int, /) -> Cost: ...
    def largest(self, max_time_us: float, max_bytes: int, /) -> int: ...

class Estimator:
    @staticmethod
    def create(options: Options, /) -> Estimator: ...
    @staticmethod
    def parse(text: str, /) -> Estimator: ...
    def serialize(self) -> str: ...
    def memory_bytes(self) -> int: ...
    def price_op(self, op: str, inputs: list[Tensor], attributes: dict[str, str], /) -> Cost: ...
    def price(self, model: Model, feeds: list[Tensor], /) -> str: ...
    def batches(self, model: Model, feeds: list[Tensor], /) -> Batches: ...

class Cancellation:
    def cancel(self) -> None: ...

class Session:
    @staticmethod
    def create(model: Model, options: Options, /) -> Session: ...
    def with_state(self, pairs: dict[str, str], /) -> Session: ...
    def state(self) -> list[tuple[Tensor, bytes]]: ...
    def run(
        self,
        inputs: list[Tensor],
        outputs: list[Tensor],
        cancellation: Cancellation,
        is_main_thread: bool,
        /,
    ) -> list[tuple[Tensor, NDArray[Any]]] | None: ...
    def run_on_card(
        self,
        inputs: dict[str, object],
        host_inputs: list[Tensor],
        outputs: dict[str, object],
        stream: int,
        /,
    ) -> None: ...
