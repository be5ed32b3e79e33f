"""NumPy arrays, PyTorch's tensors and shapes, as the library takes them."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from grapnel import _core

Array = NDArray[Any]
# A shape, or values.
Feed = Sequence[int] | Array
Feeds = Mapping[str, Feed]

NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "qi8": np.dtype("i1"),
    "i4": np.dtype("i1"),
    "u4": np.dtype("u1"),
    "bool": np.dtype(bool),
    **{
        name: np.dtype(f"{name[0]}{int(name[1:]) // 8}")
        for name in ("i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "f32", "f64")
    },
}
_NAMES = {dtype: name for name, dtype in NUMPY_TYPES.items()}


class TensorSpec(NamedTuple):
    """An input or an output. None stands for what is unknown."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | None, ...] | None


def spec_of(tensor: _core.Tensor) -> TensorSpec:
    sizes = tensor.shape
    shape = None if sizes is None else tuple(size if size >= 0 else None for size in sizes)
    return TensorSpec(tensor.name, NUMPY_TYPES.get(tensor.dtype), shape)


def _widened(bf16: Array) -> Array:
    return np.asarray(bf16.astype(np.uint32) << 16).view(np.float32)


def array_of(tensor: _core.Tensor, data: Array) -> Array:
    """A view of a tensor's bytes. NumPy has no bf16, so that is widened to f32."""
    is_bf16 = tensor.dtype == "bf16"
    values = _widened(data.view(np.uint16)) if is_bf16 else data.view(NUMPY_TYPES[tensor.dtype])
    return values.reshape(tensor.shape or ())


def as_arrays(results: dict[str, Array], in_bf16: list[str]) -> dict[str, Any]:
    return results | {name: _widened(results[name]) for name in in_bf16}


def is_torch(values: object) -> bool:
    """Whoever has a tensor has imported PyTorch already."""
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def as_tensors(results: dict[str, Array], in_bf16: list[str]) -> dict[str, Any]:
    """PyTorch's views of them."""
    torch = sys.modules["torch"]
    return {
        name: torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if name in in_bf16
        else torch.from_numpy(array)
        for name, array in results.items()
    }


def memory_of(values: Any) -> tuple[Array, bool]:
    """A view of the elements, and whether they are the bits of bf16, which NumPy lacks."""
    if not is_torch(values):
        return np.asarray(values), False
    if not values.is_cpu:
        raise TypeError(f"a tensor on {values.device} must be moved to the CPU first")
    torch, values = sys.modules["torch"], values.detach()
    is_bf16 = values.dtype == torch.bfloat16
    return (values.view(torch.int16) if is_bf16 else values).numpy(force=True), is_bf16


def dtype_name(name: str, dtype: np.dtype[Any]) -> str:
    if dtype not in _NAMES:
        raise TypeError(f"{name!r} is {dtype}, which Grapnel does not take")
    return _NAMES[dtype]


def valued(name: str, values: ArrayLike) -> _core.Tensor:
    """Copies only what is not dense and row-major already."""
    array, is_bf16 = memory_of(values)
    array = np.asarray(array, order="C")
    dtype = "bf16" if is_bf16 else dtype_name(name, array.dtype)
    return _core.Tensor(name, dtype, array.shape, array)


def fed(name: str, feed: Feed, dtype: str = "unknown") -> _core.Tensor:
    if isinstance(feed, tuple | list):
        return _core.Tensor(name, dtype, [int(size) for size in feed], None)
    return valued(name, feed)


def all_fed(feeds: Feeds | None) -> list[_core.Tensor]:
    return [fed(name, feed) for name, feed in (feeds or {}).items()]
