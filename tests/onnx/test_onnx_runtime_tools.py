"""Whatever ONNX Runtime's own optimizer and quantizers write must run."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from built_models import VENDOR, model, node, real
from command import assert_close, grapnel, run
from onnxruntime import quantization
from small_models import compute, keeps_results, saved

UNSIGNED = quantization.QuantType.QUInt8  # On AVX2 its products with signed weights saturate.


def optimized(path, level="EXTENDED"):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(
        onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}"
    )
    options.optimized_model_filepath = str(path.with_name("fused.onnx"))
    onnxruntime.InferenceSession(path, options, disabled_optimizers=["NchwcTransformer"])
    return path.with_name("fused.onnx")


def ops_of(path):
    return {call.op_type for call in onnx.load(path).graph.node}


def typed(whole):
    """The tools want the outputs' types."""
    for output in whole.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return whole


ACTIVATIONS = {
    "Relu": {},
    "Tanh": {},
    "Sigmoid": {},
    "LeakyRelu": {"alpha": 0.3},
    "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
}
OF_GEMMS = {"Elu": {"alpha": 0.5}, "Selu": {"gamma": 2.0}, "Softplus": {}, "Softsign": {}}


@pytest.mark.parametrize(
    ("core", "activation"),
    [("Conv", name) for name in (*ACTIVATIONS, "Clip")]
    + [("Gemm", name) for name in ACTIVATIONS | OF_GEMMS],
)
def test_a_fused_activation(core, activation, tmp_path):
    if core == "Conv":
        feeds, w, form = {"x": real(2, 4, 6, 6)}, real(6, 2, 3, 3), {"group": 2, "pads": [1] * 4}
    else:
        feeds, w, form = {"x": real(3, 4)}, real(6, 4), {"transB": 1, "alpha": 0.7}
    last = node(activation, "h", **(ACTIVATIONS | OF_GEMMS).get(activation, {}))
    weights = {"w": w, "b": real(6)}
    if activation == "Clip":
        last = node("Clip", "h low high")
        weights |= {"low": np.array(-1, "f"), "high": np.array(2, "f")}
    whole = model([node(core, "x w b", "h", **form), last], feeds, **weights)
    fused = optimized(saved(whole, tmp_path))
    assert ops_of(fused) == {f"Fused{core}"}
    keeps_results(onnx.load(fused), tmp_path, feeds)


def test_a_fused_convolution_adds_its_side_input_first(tmp_path):
    feeds = {"x": real(1, 4, 6, 6), "z": real(1, 8, 4, 4)}
    call = node(f"{VENDOR}.FusedConv", "x w _ z", activation="Relu")
    keeps_results(model([call], feeds, w=real(8, 4, 3, 3)), tmp_path, feeds)


@pytest.mark.parametrize(
    ("a", "b", "form"),
    [
        ((4, 2, 3, 5), (2, 3, 5, 6), {"transBatchA": 1}),
        ((5, 2, 4), (6, 2, 5), {"transBatchA": 1, "transA": 1, "transBatchB": 1, "transB": 1}),
        ((5,), (6, 5), {"transB": 1}),
        ((2, 4, 5), (5,), {}),
    ],
)
def test_a_fused_matmul_of_any_form(a, b, form, tmp_path):
    feeds = {"a": real(*a), "b": real(*b)}
    call = node(f"{VENDOR}.FusedMatMul", "a b", alpha=0.5, **form)
    keeps_results(model([call], feeds), tmp_path, feeds)


def image_network():
    feeds = {"x": real(2, 4, 12, 12), "pick": real(2, 8, 3, 3) > 0}
    nodes = [
        node("Conv", "x w b", "c", pads=[1] * 4),
        node("Relu", "c", "r"),
        node("MaxPool", "r", "m", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "m point", "d"),
        node("AveragePool", "d", "a", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        node("Sigmoid", "a", "s"),
        node("Where", "pick a s", "e"),
        node("Concat", "e a", "j", axis=1),
        node("Flatten", "j", "f"),
        node("Gemm", "f dense"),
    ]
    weights = {"w": real(8, 4, 3, 3), "b": real(8), "point": real(8, 8, 1, 1, scale=0.1)}
    return model(nodes, feeds, dense=real(144, 10), **weights), feeds


def recurrent_network():
    feeds = {"ids": np.int64([[1, 5], [7, 2], [0, 9]])}
    nodes = [
        node("Gather", "table ids", "x"),
        node("LSTM", "x w r b", "h", hidden_size=32, direction="bidirectional"),
        node("MatMul", "h dense"),
    ]
    weights = {"w": real(2, 128, 32, scale=0.2), "r": real(2, 128, 32, scale=0.2)}
    weights |= {"table": real(10, 32), "b": real(2, 256), "dense": real(32, 16)}
    return model(nodes, feeds, **weights), feeds


def encoder():
    feeds = {"ids": np.int32([[1, 5, 7], [2, 0, 9]]), "mask": np.int32([[1, 1, 1], [1, 1, 0]])}
    feeds["kinds"] = 1 - feeds["mask"]
    embeds = "ids kinds words places segments scale shift mask"
    nodes = [
        node(f"{VENDOR}.EmbedLayerNormalization", embeds, "x lengths"),
        node(f"{VENDOR}.Attention", "x w b lengths", "a", num_heads=2),
        node("MatMul", "a dense", "p"),
        node("Add", "p shift"),
    ]
    weights = {"words": real(10, 32), "places": real(4, 32), "segments": real(2, 32)}
    weights |= {"scale": real(32), "shift": real(32), "w": real(32, 96, scale=0.1), "b": real(96)}
    return model(nodes, feeds, dense=real(32, 32), **weights), feeds


def quantized(form, path, feeds):
    output = path.with_name("quantized.onnx")
    options = {"weight_type": UNSIGNED, "per_channel": form.endswith("by channel")}
    options["extra_options"] = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    if form.startswith("dynamic"):
        # An LSTM's weights are always signed, and 7 bits keep those from saturating.
        quantization.quantize_dynamic(path, output, reduce_range=True, **options)
    else:
        reader = SimpleNamespace(get_next=partial(next, iter([feeds]), None))
        options["extra_options"]["ForceQuantizeNoInputCheck"] = True
        layout = quantization.QuantFormat[form.split()[0]]
        quantization.quantize_static(
            path, output, reader, layout, activation_type=UNSIGNED, **options
        )
    return output


@pytest.mark.parametrize(
    ("network", "form", "ops"),
    [
        (image_network, "dynamic", "ConvInteger"),
        (image_network, "QOperator", "QLinearAveragePool QLinearWhere"),
        (image_network, "QDQ", "QLinearAveragePool NhwcMaxPool"),
        (recurrent_network, "dynamic", "DynamicQuantizeLSTM"),
        (recurrent_network, "dynamic by channel", "DynamicQuantizeLSTM"),
        (encoder, "dynamic", "QAttention QEmbedLayerNormalization"),
        (encoder, "dynamic by channel", "QAttention"),
    ],
)
def test_a_quantized_model_runs_before_and_after_the_optimizer(network, form, ops, tmp_path):
    whole, feeds = network()
    path, seen = quantized(form, saved(typed(whole), tmp_path), feeds), set()
    for level in (None, "EXTENDED", "ALL"):
        written = optimized(path, level) if level else path
        seen |= ops_of(written)
        assert_close(run(written, feeds, ["y"], tmp_path), compute(written, feeds), 0.02)
        assert not grapnel("inspect", written)["unknown"]
    assert seen >= set(ops.split())
