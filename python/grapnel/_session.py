"""Running."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from grapnel import _core
from grapnel._dlpack import exported, is_on_card
from grapnel._model import Model, Source, opened
from grapnel._options import Stateful, split
from grapnel._tensors import (
    Array,
    array_of,
    as_arrays,
    as_tensors,
    is_torch,
    memory_of,
    spec_of,
    valued,
)


class Session:
    """Runs a model at any input shapes. They share its packed weights, as threads do."""

    def __init__(
        self,
        model: Model | Source,
        *,
        state: bool | Mapping[str, str] = False,
        **options: Unpack[Stateful],
    ) -> None:
        """With `state`, some inputs are fed from outputs of the last run, which it does not return.

        True pairs NAME with NAME.next, and past with present. A mapping gives each input's output.
        """
        interface, settings = split(options, Stateful)
        native, _ = opened(model, interface)
        self.inputs = [spec_of(tensor) for tensor in native.inputs()]
        self.outputs = [spec_of(tensor) for tensor in native.outputs()]
        self._quantized = {tensor.name for tensor in native.outputs() if tensor.dtype == "qi8"}
        self._native = self._stateless = _core.Session.create(native, settings)
        self._pairs = dict(state) if isinstance(state, Mapping) else {} if state else None
        self.reset()

    def run(
        self, feeds: Mapping[str, ArrayLike], out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Reads the feeds where they lie. Results are new arrays, but for those in `out`.

        If any feed is a PyTorch tensor, so are the results.
        """
        # Dense NumPy arrays need nothing done to them.
        if not out and (made := self._native.run(dict(feeds), [])):
            return as_arrays(*made) if made[1] else made[0]
        return self._run(feeds, out or {}, gives_tensors=any(map(is_torch, feeds.values())))

    def _run(
        self, feeds: Mapping[str, ArrayLike], out: Mapping[str, Any], gives_tensors: bool
    ) -> dict[str, Any]:
        arrays = {name: self._as_array(name, value) for name, value in feeds.items()}
        inputs = {name: valued(name, array) for name, array in arrays.items()}

        results = dict(out)
        for name, given in results.items():
            others = [*arrays.values(), *(x for key, x in results.items() if key != name)]
            array = memory_of(given)[0]
            overlaps = any(np.may_share_memory(array, memory_of(x)[0]) for x in others)
            is_array = isinstance(given, np.ndarray) or is_torch(given)
            if not is_array or not array.flags.carray or overlaps:
                raise ValueError(f"out[{name!r}] must be dense, writable, and overlap nothing")
        outputs = []
        for name, array in results.items():
            is_quantized = name in self._quantized and memory_of(array)[0].dtype == np.int8
            outputs.append(
                _core.Tensor(name, "qi8", array.shape, memory_of(array)[0])
                if is_quantized
                else valued(name, array)
            )
        made = self._native.run(inputs, outputs)
        assert made is not None
        return results | (as_tensors if gives_tensors else as_arrays)(*made)

    def state(self) -> dict[str, Array]:
        """Copies of what the next run will be fed, by input."""
        return {
            spec.name: array_of(spec, np.frombuffer(data, np.uint8))
            for spec, data in self._native.state()
        }

    def reset(self) -> None:
        """Starts its state afresh."""
        if self._pairs is not None:
            self._native = self._stateless.with_state(self._pairs)

    def run_on_card(
        self, feeds: Mapping[str, Any], out: Mapping[str, Any], stream: int = 0
    ) -> None:
        """Writes into `out`, whose tensors are on the card, as the feeds may be. They pass through
        DLPack. The run takes its turn on `stream`, a cudaStream_t, and may not have ended yet."""
        on_card = {name: exported(name, x, stream) for name, x in feeds.items() if is_on_card(x)}
        on_host = [
            valued(name, self._as_array(name, x))
            for name, x in feeds.items()
            if name not in on_card
        ]
        outputs = {name: exported(name, y, stream) for name, y in out.items()}
        self._native.run_on_card(on_card, on_host, outputs, stream)

    def cancel(self) -> None:
        """Makes the runs that have begun raise Cancelled, before their next node."""
        self._native.cancel()

    def _as_array(self, name: str, value: ArrayLike) -> ArrayLike:
        """Python's numbers take the input's type, while arrays keep their own."""
        if hasattr(value, "dtype"):
            return value if is_torch(value) else np.asarray(value)
        dtypes = {spec.name: spec.dtype for spec in self.inputs}
        return np.asarray(value, dtypes.get(name, dtypes.get(name.removesuffix(":0"))))
