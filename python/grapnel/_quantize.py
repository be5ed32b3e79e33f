"""Quantizing."""

import os
from collections.abc import Callable, Mapping
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from grapnel._model import FilePath, Model, Optimized, Source, opened
from grapnel._options import Quantizing, split
from grapnel._report import Report
from grapnel._tensors import valued


def quantize(
    model: Model | Source,
    output: FilePath | None = None,
    *,
    data: Mapping[str, ArrayLike] | FilePath | None = None,
    weights: str = "int8",
    block: int = 32,
    float_activations: bool = False,
    full_range: bool = False,
    max_error: float | None = None,
    explain: bool = False,
    progress: Callable[[str, int, int], None] | None = None,
    **options: Unpack[Quantizing],
) -> Optimized:
    """Quantizes the layers where that pays, and saves the result if `output` is given.

    `data` has an array for each input, with samples along its first axis, or is such an .npz file.
    `full_range` allows weights of up to 127, which saturate in other runtimes without VNNI.
    `progress` is told a stage, how much of it is done, and its total. The result's `report` has the
    keys of `grapnel quantize --json`.
    """
    if max_error is not None and not max_error > 0:
        raise ValueError("the largest error must be above 0")
    interface, settings = split(options, Quantizing)
    if isinstance(model, Model) and interface.get("feeds"):
        raise TypeError("pass feeds to Model(), since the model is loaded")
    native, _ = opened(model, interface)
    arrays = np.load(data) if isinstance(data, str | os.PathLike) else data or {}
    if not isinstance(arrays, Mapping):
        raise TypeError("data is a path, or a dict with each input's samples in one array")
    samples = [valued(name, array) for name, array in arrays.items()]
    result, report = native.quantize(
        samples,
        weights,
        block,
        float_activations,
        full_range,
        max_error or 0,
        explain,
        progress,
        settings,
    )
    quantized = Optimized(result, Report.parse(report))
    if output is not None:
        quantized.save(output)
    return quantized
