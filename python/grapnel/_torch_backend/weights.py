"""Tells whether weights have changed since they were copied into a session."""

from collections.abc import Sequence

import numpy as np
import torch

from grapnel._tensors import Array

_SAMPLES = 16


def _sample_of(weight: torch.Tensor) -> Array:
    """A view of a few of its elements' bits."""
    order = sorted(range(weight.dim()), key=lambda axis: -weight.stride(axis))
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[
        weight.element_size()
    ]
    bits: Array = weight.detach().permute(order).reshape(-1).view(integers).numpy()
    # An odd step does not keep to one column.
    return bits[:: len(bits) // _SAMPLES | 1]


class WeightWatch:
    """PyTorch counts the changes that are made to a tensor in place, as by `load_state_dict` and by
    its own optimizers. It misses those made through `.data`, so a few elements are compared too."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._counts_changes = not any(weight.is_inference() for weight in weights)
        self._samples = [_sample_of(weight) for weight in weights]
        self._seen = self._look(weights)

    def sees_change(self, weights: Sequence[torch.Tensor]) -> bool:
        return self._look(weights) != self._seen

    def _look(self, weights: Sequence[torch.Tensor]) -> tuple[object, ...]:
        counted = weights if self._counts_changes else [w for w in weights if not w.is_inference()]
        return (
            [weight.data_ptr() for weight in weights],
            [weight._version for weight in counted],
            np.concatenate(self._samples).tobytes(),
        )
