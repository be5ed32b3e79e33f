"""Norms of equal numbers, and fused sums that would overflow or round in another order."""

import numpy as np
import onnx
import pytest
from command import assert_close, run
from small_models import parse, saved


def results(call, feeds, folder):
    """Of one node, optimized and not."""
    types = {name: x.dtype.name.replace("float32", "float") for name, x in feeds.items()}
    inputs = ", ".join(f"{types[name]}{list(x.shape)} {name}" for name, x in feeds.items())
    model = parse(f"({inputs}) => ({types['x']}[] y)", f"y = {call}", opset=21)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    path = saved(model, folder)
    return [run(path, feeds, ["y"], folder, *how)[0] for how in ([], ["--no-optimize"])]


@pytest.mark.parametrize(("level", "dtype"), [(7.3, "f"), (-9999.9, "f"), (7.3, "e")])
@pytest.mark.parametrize(
    ("call", "shape", "channels"),
    [
        ("LayerNormalization<epsilon=1e-12>(x, g)", (2, 771), 771),
        ("InstanceNormalization<epsilon=1e-12>(x, g, b)", (2, 6, 21, 19), 6),
        ("GroupNormalization<epsilon=1e-12, num_groups=2>(x, g, b)", (2, 6, 21, 19), 6),
        ("MeanVarianceNormalization(x)", (2, 6, 21, 19), 6),
        ("MeanVarianceNormalization<axes=[2, 3]>(x)", (2, 6, 21, 19), 6),
        ("com.microsoft.SkipLayerNormalization(x, x, g, b)", (1, 2, 771), 771),
    ],
)
def test_a_flat_row_gives_zeros(call, shape, channels, level, dtype, tmp_path):
    feeds = {
        "x": np.full(shape, level, dtype),
        "g": np.ones(channels, dtype),
        "b": np.zeros(channels, dtype),
    }
    for y in results(call, feeds, tmp_path):
        np.testing.assert_array_equal(y, 0)


def test_a_skip_norm_adds_halves_in_float(tmp_path):
    x = np.array([[[40000, 1000, 0, 0]]], "e")
    call = "com.microsoft.SkipSimplifiedLayerNormalization(x, x, g)"
    for y in results(call, {"x": x, "g": np.ones(4, "e")}, tmp_path):
        assert_close([y], [np.array([[[2, 0.05, 0, 0]]], "e")], 1e-3)


def test_a_skip_norm_adds_its_bias_last(tmp_path):
    x, bias = np.full((1, 1, 2), 1e9, "f"), np.array([1, -1], "f")
    call = "com.microsoft.SkipSimplifiedLayerNormalization(x, s, g, b)"
    for y in results(call, {"x": x, "s": -x, "g": np.ones(2, "f"), "b": bias}, tmp_path):
        assert_close([y], [bias.reshape(x.shape)])
