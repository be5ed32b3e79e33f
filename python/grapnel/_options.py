"""Keyword arguments that several calls share. They mean what the command line's flags do."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, TypeVar

from numpy.typing import ArrayLike

from grapnel import _core
from grapnel._tensors import Feeds

_Native = TypeVar("_Native")


class Training(TypedDict, total=False):
    loss: str | Sequence[str]
    freeze: str | Sequence[str]
    optimizer: str
    weight_decay: float
    clip_norm: float
    lora: int
    checkpoint: str
    gpus: int
    gpus_per_node: int
    node_gbps: float
    shard: str
    micro_batches: int
    global_batch: int
    framework: str
    overlap_tp: bool
    fp8_row_scales: bool
    tokens: float
    prices: str | os.PathLike[str]


class Variant(Training, total=False):
    """What a model that is loaded can still take."""

    feeds: Feeds | None
    dims: Mapping[str, int]
    trips: int
    train: bool
    parallel: str
    fp8_cache: bool
    recompute_within: int


class Interface(Variant, total=False):
    fetches: Sequence[str]
    bind: Mapping[str, ArrayLike]
    signature: str
    tags: str | Sequence[str]


class Serving(TypedDict, total=False):
    precision: str
    input_tokens: int
    output_tokens: int
    lengths: str | os.PathLike[str]
    batch: int
    concurrency: int
    rate: float
    parallel: str
    replicas: int
    prefill_parallel: str
    prefill_replicas: int
    server: str
    max_step_tokens: int
    max_sequences: int
    memory_fraction: float
    fp8_cache: bool
    mixed_steps: bool
    max_first_token_us: float
    max_per_token_us: float
    statistic: str
    max_gpus: int
    prices: str | os.PathLike[str]
    curve: bool
    threads: int


class Device(TypedDict, total=False):
    device: str | os.PathLike[str]


class Pipeline(TypedDict, total=False):
    threads: int
    disabled_passes: Sequence[str]


class Tuning(Pipeline, total=False):
    precision: str
    runtime: str
    optimize: bool
    winograd: bool


class Execution(Device, Tuning, total=False): ...


class Running(Interface, Execution, total=False): ...


class Stateful(Running, total=False):
    fp16_cache: bool


class Placing(Interface, Tuning, total=False): ...


class Comparing(Interface, Pipeline, total=False):
    runtime: str


class Optimizing(Interface, Device, Pipeline, total=False):
    target: str
    verify: bool
    require_verify: bool
    tolerance: float
    fix_shapes: bool
    opset: int


class Quantizing(Interface, Device, total=False):
    threads: int
    target: str


def check_keywords(given: Mapping[str, Any], allowed: type) -> None:
    for name in given:
        if name not in allowed.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")


def _set(options: object, name: str, value: object) -> None:
    try:
        setattr(options, name, os.fspath(value) if isinstance(value, os.PathLike) else value)
    except TypeError:
        raise TypeError(f"{name} cannot be {value!r}") from None


# To the library, a zero means the default. Only for these is that what a zero says.
_MAY_BE_ZERO = {"weight_decay", "clip_norm", "lora", "threads"}


def filled(options: _Native, given: Mapping[str, Any]) -> _Native:
    """Sets the fields of these names. A value of None leaves the default."""
    for name, value in given.items():
        if value is None:
            continue
        _set(options, name, value)
        if value == 0 and not isinstance(value, bool) and name not in _MAY_BE_ZERO:
            raise ValueError(f"{name} must be above 0")
    return options


def split(given: Mapping[str, Any], allowed: type) -> tuple[dict[str, Any], _core.Options]:
    """Into the arguments that load a model, and the library's options."""
    check_keywords(given, allowed)
    interface, options = {}, _core.Options()
    for name, value in given.items():
        if name in Interface.__annotations__:
            interface[name] = value
        else:
            _set(options, name, value)
    return interface, options
