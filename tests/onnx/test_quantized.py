"""`quantize`, and the models that ONNX Runtime's quantizer writes."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from command import attempt, grapnel, run
from onnxruntime import quantization
from quantizing import error_of, in_stock_runtime
from small_models import compute, parse, saved

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(16, 64, 14, 14)).astype("f")


def with_weights(model, **shapes):
    for name, shape in shapes.items():
        value = np.random.default_rng(len(name)).normal(0, np.prod(shape[1:]) ** -0.5, shape)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value.astype("f"), name))
    return model


def network(folder):
    model = parse(
        "(float[N,64,14,14] x) => (float[N,16] y)",
        """a = Conv(x, wide, bias) b = Relu(a) c = Conv<pads = [1,1,1,1], group = 256>(b, depthwise)
        d = Conv(c, narrow) e = Add(d, x) f = MaxPool<kernel_shape = [2,2], strides = [2,2]>(e)
        g = Flatten(f) y = Gemm<transB = 1>(g, classes)""",
    )
    shapes = {"wide": (256, 64, 1, 1), "bias": (256,), "depthwise": (256, 1, 3, 3)}
    return saved(with_weights(model, **shapes, narrow=(64, 256, 1, 1), classes=(16, 3136)), folder)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_stated_error_holds_in_onnx_runtime_and_in_ours(save, tmp_path):
    path, output = network(tmp_path), tmp_path / "int8.onnx"
    save(tmp_path / "data.npz", x=IMAGES.astype("d"))
    report = grapnel("quantize", path, "-o", output, "--data", tmp_path / "data.npz", "--explain")
    assert 0 < report["error"] < 0.1 and report["after_us"] < report["before_us"]
    onnx.checker.check_model(output, full_check=True)
    feeds = {"x": RANDOM.normal(size=(8, 64, 14, 14)).astype("f")}
    (expected,), (theirs,) = compute(path, feeds), compute(output, feeds)
    for actual in (theirs, *in_stock_runtime(output, feeds)):
        assert error_of(actual, expected) < 2 * report["error"]
    assert error_of(run(output, feeds, ["y"], tmp_path)[0], theirs) < report["error"] / 2


def test_a_tight_bound_sends_layers_back_to_floats(tmp_path):
    np.savez(tmp_path / "data.npz", x=IMAGES)
    flags = [network(tmp_path), "-o", tmp_path / "out.onnx", "--data", tmp_path / "data.npz"]
    loose = grapnel("quantize", *flags)
    tight = grapnel("quantize", *flags, f"--max-error={loose['error'] * 0.7}")
    assert tight["error"] <= loose["error"] * 0.7
    assert tight["quantized_layers"] < loose["quantized_layers"]


@pytest.mark.parametrize(("weights", "share", "bound"), [("int8", 0.3, 0.02), ("int4", 0.2, 0.15)])
def test_weights_alone_need_no_data(weights, share, bound, tmp_path):
    model = with_weights(
        parse("(float[N,512] x) => (float[N,768] y)", "y = MatMul(x, w)"), w=(512, 768)
    )
    path, output, feeds = (
        saved(model, tmp_path),
        tmp_path / "out.onnx",
        {"x": IMAGES.reshape(-1, 512)[:3]},
    )
    grapnel("quantize", path, "-o", output, "--weights", weights)
    assert output.stat().st_size < share * path.stat().st_size
    (theirs,) = compute(output, feeds)
    assert error_of(theirs, compute(path, feeds)[0]) < bound
    assert error_of(run(output, feeds, ["y"], tmp_path)[0], theirs) < 1e-5
    assert [node["kernel"] for node in grapnel("cost", output)["nodes"]] == ["narrow weights"]


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_the_forms_of_onnx_runtimes_quantizer(form, tmp_path):
    path, output, feeds = network(tmp_path), tmp_path / "int8.onnx", {"x": IMAGES[:2]}
    if form == "dynamic":
        quantization.quantize_dynamic(path, output, weight_type=quantization.QuantType.QUInt8)
    else:
        reader = SimpleNamespace(get_next=partial(next, iter([{"x": IMAGES}]), None))
        # Unsigned weights, since on AVX2 its products with signed ones saturate.
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            path,
            output,
            reader,
            quantization.QuantFormat[form],
            activation_type=unsigned,
            weight_type=unsigned,
        )
    assert error_of(run(output, feeds, ["y"], tmp_path)[0], compute(output, feeds)[0]) < 0.02
    cost = grapnel("cost", output)
    assert cost["macs"] == grapnel("cost", path)["macs"]
    assert sum(node["kernel"] == "integer" for node in cost["nodes"]) == 4
    assert (
        grapnel("optimize", output, "-o", tmp_path / "o.onnx")["verification"]["outcome"]
        == "passed"
    )


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": IMAGES[:2]}, "at least 4"),
        ({"x": np.where(IMAGES > 3, np.nan, IMAGES)}, "NaN"),
        ({"image": IMAGES}, "'image' is not among the inputs"),
        ({"x": IMAGES[:, :3]}, "must hold samples of"),
    ],
)
def test_bad_data_is_named_and_nothing_is_written(arrays, cause, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    done = attempt(
        "quantize", network(tmp_path), "-o", tmp_path / "o.onnx", "--data", tmp_path / "data.npz"
    )
    assert done.returncode == 1 and cause in done.stderr
    assert not (tmp_path / "o.onnx").exists()
