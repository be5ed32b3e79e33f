"""Tensors that another library holds on the card."""

from typing import Any

_CUDA, _CUDA_MANAGED = 2, 13
# CUDA also calls it 0, which DLPack forbids.
_DEFAULT_STREAM = 1


def is_on_card(tensor: Any) -> bool:
    devices = (_CUDA, _CUDA_MANAGED)
    return hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] in devices


def exported(name: str, tensor: Any, stream: int) -> object:
    """Its capsule. The producer makes `stream` wait until the values are written."""
    if not is_on_card(tensor):
        raise ValueError(f"{name!r} is not on the card")
    return tensor.__dlpack__(stream=stream or _DEFAULT_STREAM)
