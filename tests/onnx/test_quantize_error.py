"""The error that `quantize` prints, held to ONNX Runtime with its default settings."""

import numpy as np
import onnx
import pytest
from quantizing import error_of, in_stock_runtime, model_of, normal, quantize

ROWS = normal(32, 256, seed=1)
LOGITS = normal(256, 256) / 16


def errors(folder, feeds, *parts):
    (actual,), (expected,) = (
        in_stock_runtime(folder / f"{n}.onnx", feeds) for n in ("out", "model")
    )
    return [error_of(actual[part], expected[part]) for part in parts]


@pytest.mark.parametrize(
    ("ending", "sizes", "scores"),
    [
        ("y = Identity(both)", "N,32,14,14", np.s_[:, 4:]),
        ("y = Transpose<perm = [0,2,3,1]>(both)", "N,14,14,32", np.s_[..., 4:]),
        ("y = Flatten(both)", "N,6272", np.s_[:, 4 * 196 :]),
    ],
)
def test_boxes_do_not_hide_the_error_of_scores(ending, sizes, scores, tmp_path):
    w, b = normal(32, 64, 3, 3) / 24, np.zeros(32, "f")
    w[:4], b[:4] = w[:4] * 100, 320
    model = model_of(
        f"(float[N,64,14,14] x) => (float[{sizes}] y)",
        f"""h = Conv<pads = [1,1,1,1]>(x, w, b) boxes, logits = Split<axis = 1>(h, parts)
        scores = Sigmoid(logits) both = Concat<axis = 1>(boxes, scores) {ending}""",
        w=w,
        b=b,
        parts=np.array([4, 28]),
    )
    feeds = {"x": normal(32, 64, 14, 14, seed=1)}
    report = quantize(model, tmp_path, "--max-error=10", **feeds)
    assert report["error"] == pytest.approx(errors(tmp_path, feeds, scores)[0], rel=0.2)
    assert quantize(model, tmp_path, **feeds)["quantized_layers"] == 0


@pytest.mark.parametrize("fill", [-10, -1e4, -1e9, np.finfo("f").min, -np.inf])
@pytest.mark.parametrize("body", ["y = Where(allowed, logits, fill)", "y = Min(logits, limit)"])
def test_a_mask_that_moves_does_not_hide_the_error_of_logits(fill, body, tmp_path):
    allowed = normal(32, 256, seed=2) > 0
    model = model_of(
        "(float[N,256] x, bool[N,256] allowed) => (float[N,256] y)",
        f"logits = MatMul(x, w) limit = Where(allowed, high, fill) {body}",
        w=LOGITS,
        fill=np.float32(fill),
        high=np.float32(99),
    )
    feeds = {"x": ROWS, "allowed": allowed}
    report = quantize(model, tmp_path, "--weights=int4", "--max-error=1", **feeds)
    assert report["error"] == pytest.approx(errors(tmp_path, feeds, allowed)[0], rel=0.2)


@pytest.mark.parametrize("levels", [[0, 12], [-6, 6], [0, 0, 0, 20], [-9, 0, 9, 9], [0, 6, 12, 40]])
def test_offsets_between_columns_do_not_hide_the_error(levels, tmp_path):
    model = model_of(
        "(float[N,256] x) => (float[N,256] y)",
        "y = Gemm(x, w, b)",
        w=LOGITS,
        b=np.repeat(levels, 256 // len(levels)).astype("f"),
    )
    feeds = {"x": ROWS}
    report = quantize(model, tmp_path, "--weights=int4", "--max-error=1", **feeds)
    assert report["error"] == pytest.approx(errors(tmp_path, feeds, np.s_[:, :64])[0], rel=0.2)


def test_a_cache_that_passes_through_does_not_dilute_the_error(tmp_path):
    model = model_of(
        "(float[N,1,256] x, float[N,63,256] past) => (float[N,64,256] y)",
        "key = MatMul(x, w) y = Concat<axis = 1>(past, key)",
        w=LOGITS,
    )
    feeds = {"x": ROWS[:, None], "past": normal(32, 63, 256, seed=2)}
    report = quantize(model, tmp_path, **feeds)
    assert report["error"] == pytest.approx(errors(tmp_path, feeds, np.s_[:, -1])[0], rel=0.2)


@pytest.mark.parametrize("ending", ["Identity", "Relu", "Softmax", "Sigmoid"])
@pytest.mark.parametrize("samples", [4, 16, 64])
def test_an_output_of_one_scale_is_judged_whole(ending, samples, tmp_path):
    model = model_of(
        "(float[N,256] x) => (float[N,1000] y)",
        f"h = Gemm(x, w, b) y = {ending}(h)",
        w=normal(256, 1000) / 16,
        b=normal(1000),
    )
    feeds = {"x": normal(samples, 256, seed=1)}
    report = quantize(model, tmp_path, **feeds)
    assert report["error"] == pytest.approx(errors(tmp_path, feeds, ...)[0], rel=0.6)


@pytest.mark.parametrize(
    "sizes", [np.repeat([10, 0.3], [256, 4000]), np.tile([0.3, 0.3, 0.3, 10], 64)]
)
def test_runs_are_held_out_from_the_whole_file(sizes, tmp_path):
    model = model_of("(float[N,4,256] x) => (float[N,4,256] y)", "y = MatMul(x, w)", w=LOGITS)
    feeds = {"x": (normal(len(sizes), 4, 256, seed=1) * sizes[:, None, None]).astype("f")}
    report = quantize(model, tmp_path, "--max-error=1", **feeds)
    assert report["error"] == pytest.approx(errors(tmp_path, feeds, ...)[0], rel=0.2)


def test_products_cannot_saturate_unless_the_full_range_is_asked_for(tmp_path):
    uniform = np.random.default_rng(0).uniform
    w, feeds = uniform(-1, 1, (256, 256)).astype("f"), {"x": uniform(-1, 1, (64, 256)).astype("f")}
    model = model_of("(float[N,256] x) => (float[N,256] y)", "y = MatMul(x, w)", w=w)

    def largest_weight():
        stored = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "out.onnx").graph.initializer)
        return max(np.abs(array).max() for array in stored if array.ndim == 2)

    report = quantize(model, tmp_path, **feeds)
    assert 2 * 255 * int(largest_weight()) < 2**15
    assert report["error"] == pytest.approx(errors(tmp_path, feeds, ...)[0], rel=0.1)
    assert quantize(model, tmp_path, "--full-range", **feeds)["error"] < report["error"]
    assert largest_weight() == 127


@pytest.mark.parametrize("depth", [256, 200])
def test_the_error_of_weights_alone_has_what_the_runtime_rounds(depth, tmp_path):
    outliers = np.arange(depth) % 32 == 0
    w = (normal(depth, 256) * np.where(outliers, 0.02, 1)[:, None]).astype("f")
    model = model_of(f"(float[N,{depth}] x) => (float[N,256] y)", "y = MatMul(x, w)", w=w)
    feeds = {"x": (normal(64, depth, seed=1) * np.where(outliers, 50, 1)).astype("f")}
    report = quantize(model, tmp_path, "--float-activations", "--max-error=1", **feeds)
    assert report["error"] == pytest.approx(errors(tmp_path, feeds, ...)[0], rel=0.15)


def test_the_runtime_finds_no_float_layer_to_quantize_itself(tmp_path):
    # An infinite weight keeps the middle layer in floats. The pool before it must not read bytes.
    middle, last = normal(256, 256, 1, 1) / 16, normal(256, 256, 1, 1, seed=3) / 16
    middle[0, 0, 0, 0] = np.inf
    model = model_of(
        "(float[N,256,28,28] x) => (float[N,256,14,14] y)",
        """a = Conv(x, first) b = MaxPool<kernel_shape = [2,2], strides = [2,2]>(a)
        c = Conv(b, middle) d = Tanh(c) y = Conv(d, last)""",
        first=normal(256, 256, 1, 1, seed=2) / 16,
        middle=middle,
        last=last,
    )
    report = quantize(model, tmp_path, x=normal(8, 256, 28, 28, seed=1))
    assert [layer["arithmetic"] for layer in report["layers"]] == ["int8", "fp32", "int8"]
    nodes = onnx.load(tmp_path / "out.onnx").graph.node
    (pool,) = (node for node in nodes if node.op_type == "MaxPool")
    assert [node.op_type for node in nodes if pool.input[0] in node.output] == ["Conv"]


def test_one_sensitive_layer_is_found_among_many(tmp_path):
    layers, sensitive = 80, 37
    weights = {f"w{i}": normal(128, 128, seed=i) / 5000 for i in range(layers)}
    weights[f"w{sensitive}"] *= 400
    model = model_of(
        f"(float[N,128] x0) => (float[N,128] x{layers})",
        " ".join(f"a{i} = MatMul(x{i}, w{i}) x{i + 1} = Add(x{i}, a{i})" for i in range(layers)),
        **weights,
    )
    flags = ["--float-activations", "--max-error=0.001"]
    report = quantize(model, tmp_path, *flags, x0=normal(16, 128, seed=1))
    assert [layer["name"] for layer in report["layers"] if layer["reason"]] == [f"a{sensitive}"]
    assert sum(layer["error"] is not None for layer in report["layers"]) < layers / 2
