"""Recurrent layers, transforms and samplers, in forms that ONNX's node tests leave out."""

import numpy as np
import onnx
import pytest
from command import assert_close, grapnel, run
from small_models import keeps_results, saved

RANDOM = np.random.default_rng(0)
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def real(*shape):
    return RANDOM.normal(0, 0.5, shape).astype(np.float32)


def one_node(op, fed, constants, outputs=1, opset=20, **attributes):
    names = [f"y{i}" for i in range(outputs)]
    inputs = [
        onnx.helper.make_tensor_value_info(
            k, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for k, x in fed.items()
    ]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, [*fed, *constants], names, **attributes)],
        "layer",
        inputs,
        [onnx.helper.make_empty_tensor_value_info(name) for name in names],
        [onnx.numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, ir_version=9, opset_imports=opsets)


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"activations": ["Relu"]}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.5}),
        ("LSTM", {}),
        ("LSTM", {"clip": 0.5, "input_forget": 1}),
        ("LSTM", {"activations": ["HardSigmoid", "Tanh", "Tanh"]}),
    ],
)
def test_recurrent_layers(op, attributes, direction, tmp_path):
    sides, width = 1 + (direction == "bidirectional"), GATES[op] * 19
    weights = {
        "w": real(sides, width, 5),
        "r": real(sides, width, 19) / 3,
        "b": real(sides, 2 * width),
    }
    weights |= {"lengths": np.array([6, 2, 0], np.int32), "h": real(sides, 3, 19)}
    if op == "LSTM":
        weights["c"] = real(sides, 3, 19)
    if op == "LSTM" and "clip" in attributes:
        weights["p"] = real(sides, 3 * 19)
    if "activations" in attributes:
        attributes = {"activations": attributes["activations"] * sides}
        attributes |= {"activation_alpha": [0.2] * sides, "activation_beta": [0.5] * sides}
    fed = {"x": real(6, 3, 5)}
    model = one_node(
        op, fed, weights, 2 + (op == "LSTM"), hidden_size=19, direction=direction, **attributes
    )
    keeps_results(model, tmp_path, fed, flags=["--require-verify"])
    assert grapnel("cost", tmp_path / "model.onnx")["macs"] == sides * 6 * 3 * width * (5 + 19)


@pytest.mark.parametrize("length", [1, 7, 12, 64, 50])
def test_fourier_transforms_are_numpys(length, tmp_path):
    x = real(2, length, 2)
    z = x[..., 0] + 1j * x[..., 1]
    for fed, attributes, expected in [
        (x, {}, np.fft.fft(z)),
        (x, {"inverse": 1}, np.fft.ifft(z)),
        (x[..., :1], {"onesided": 1}, np.fft.rfft(x[..., 0])),
    ]:
        path = saved(one_node("DFT", {"x": fed}, {}, **attributes), tmp_path)
        pairs = np.stack([expected.real, expected.imag], -1).astype(np.float32)
        assert_close(run(path, {"x": fed}, ["y0"], tmp_path), [pairs], 1e-5)


def test_short_time_fourier_transform(tmp_path):
    fed = {"x": real(2, 100, 1)}
    keeps_results(one_node("STFT", fed, {"step": np.array(5), "w": real(20)}), tmp_path, fed)


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("mode", ["half_pixel", "output_half_pixel"])
def test_roi_align(mode, samples, tmp_path):
    boxes = np.array([[0, 0, 9, 9], [-3, 2, 30, 8], [4, 4, 4.5, 4.5]], np.float32)
    fed = {"x": real(2, 3, 8, 9), "boxes": boxes, "images": np.array([1, 0, 1])}
    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": samples}
    model = one_node("RoiAlign", fed, {}, coordinate_transformation_mode=mode, **sizes)
    keeps_results(model, tmp_path, fed)


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_grid_sample_far_outside_the_image(mode, padding, corners, tmp_path):
    fed = {"x": real(2, 2, 4, 5), "grid": real(2, 6, 7, 2) * 5}
    model = one_node("GridSample", fed, {}, mode=mode, padding_mode=padding, align_corners=corners)
    keeps_results(model, tmp_path, fed)


def test_integer_products_are_exact(tmp_path):
    fed = {"a": np.full((2, 4096), 255, np.uint8)}
    b = RANDOM.integers(250, 256, (4096, 3)).astype(np.uint8)
    path = saved(one_node("MatMulInteger", fed, {"b": b}), tmp_path)
    assert_close(run(path, fed, ["y0"], tmp_path), [fed["a"].astype(np.int32) @ b])


@pytest.mark.parametrize("op", ["Div", "Max", "Less", "Mod"])
def test_u64_past_the_largest_i64(op, tmp_path):
    fed = {"a": np.array([2**63 + 5, 3], np.uint64), "b": np.array([7, 2**64 - 1], np.uint64)}
    keeps_results(one_node(op, fed, {}), tmp_path, fed)
