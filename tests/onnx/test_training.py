"""Derived steps of ONNX models, through the command line."""

import numpy as np
import onnx
import pytest
from command import assert_close, attempt, grapnel, run
from small_models import compute, parse, saved

RANDOM = np.random.default_rng(0)
WEIGHTS = {"table": (11, 8), "block.scale": (8,), "block.bias": (8,), "block.w": (8, 8)}
IDS = np.int64([[3, 1, 3, 10, 0], [2, 2, 7, 9, 3]])


def weights():
    random = np.random.default_rng(1)
    return {name: random.normal(size=shape).astype("f") for name, shape in WEIGHTS.items()}


def decoder(values):
    """Its table is tied to its last product."""
    model = parse(
        "(int64[N,S] ids) => (float[N,S,11] y)",
        """e = Gather(table, ids) n = LayerNormalization(e, "block.scale", "block.bias")
        q = MatMul(n, "block.w") k = Transpose<perm = [0, 2, 1]>(n) s = MatMul(q, k)
        p = Softmax(s) a = MatMul(p, e) g = Gelu(a) t = Transpose(table) y = MatMul(g, t)""",
        opset=20,
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in values.items())
    return model


def test_gradients_follow_onnx_runtimes_differences(tmp_path):
    dy = RANDOM.normal(size=(2, 5, 11)).astype("f")
    names = [f"{name}.grad" for name in WEIGHTS]
    path = saved(decoder(weights()), tmp_path)
    gradients = run(path, {"ids": IDS, "y.grad": dy}, names, tmp_path, "--train")

    def loss(name, change):
        moved = weights() | {name: weights()[name] + change}
        return np.vdot(compute(decoder(moved).SerializeToString(), {"ids": IDS})[0], dy.astype("d"))

    for name, gradient in zip(WEIGHTS, gradients, strict=True):
        step = 1e-3 * gradient / np.linalg.norm(gradient)
        assert (loss(name, step) - loss(name, -step)) / 2e-3 == pytest.approx(
            np.linalg.norm(gradient), rel=5e-3
        )


def test_freezing_shrinks_the_step_and_an_optimizer_adds_its_state(tmp_path):
    path = saved(decoder(weights()), tmp_path)
    whole, frozen, adam = (
        grapnel("cost", path, "--train", "--feed=ids=2x5", *flags)
        for flags in ([], ["--freeze=table", "--freeze=*.bias"], ["--optimizer=adam"])
    )
    assert whole["training"]["gradient_bytes"] == 4 * (88 + 8 + 8 + 64)
    assert frozen["training"]["gradient_bytes"] == 4 * (8 + 64)
    assert frozen["macs"] < whole["macs"]
    assert adam["training"]["optimizer_bytes"] >= 2 * whole["training"]["gradient_bytes"]
    assert (
        "no weight's name matches 'tabel'"
        in attempt("cost", path, "--train", "--freeze=tabel").stderr
    )


def test_a_stored_schedule_fits_and_gives_the_same_gradients(tmp_path):
    layers = " ".join(f"m{i} = MatMul(x{i}, w) x{i + 1} = Tanh(m{i})" for i in range(16))
    model = parse("(float[N,32] x0) => (float[N,32] x16)", layers)
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(RANDOM.normal(0, 0.2, (32, 32)).astype("f"), "w")
    )
    path, x = saved(model, tmp_path), RANDOM.normal(size=(4096, 32)).astype("f")
    flags = ["--train", "--feed=x0=4096x32"]
    budget = grapnel("cost", path, *flags)["peak_bytes"] * 6 // 10
    grapnel("optimize", path, *flags, f"--max-memory={budget}", "-o", tmp_path / "step")
    assert grapnel("bench", tmp_path / "step", "--seconds=0")["held_bytes"] <= budget
    feeds = {"x0": x, "x16.grad": x}
    assert_close(
        run(tmp_path / "step", feeds, ["w.grad"], tmp_path),
        run(path, feeds, ["w.grad"], tmp_path, "--train"),
        1e-6,
    )
    assert "the least" in attempt("run", path, *flags, "--max-memory=1000").stderr


def test_more_gpus_add_the_time_to_sum_gradients(tmp_path):
    path = saved(decoder(weights()), tmp_path)
    times = [
        grapnel("cost", path, "--train", "--feed=ids=2x5", "--device=h100", f"--gpus={count}")[
            "time_us"
        ]
        for count in (1, 8, 64)
    ]
    assert times[0] < times[1] < times[2]


def test_an_op_without_a_gradient_is_named(tmp_path):
    model = parse("(float[2,8] x) => (float[2,8] y)", "m = Mul(x, w) y = ours.Mystery(m)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(8, "f"), "w"))
    error = attempt("cost", saved(model, tmp_path), "--train").stderr
    assert "Mystery" in error and "no gradient" in error


def with_weights(signature, body, folder, opset=19, **values):
    model = parse(signature, body, opset)
    model.ir_version = 10
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x, getattr(x, "dtype", "f")), name)
        for name, x in values.items()
    )
    return saved(model, folder)


def slopes(body, w, folder, opset=19, **values):
    """The gradient of the sum of y in w."""
    w = np.float32(w)
    total = " total = ReduceSum<keepdims = 0>(y)"
    path = with_weights("() => (float total)", body + total, folder, opset, w=w, **values)
    results = [
        run(path, {}, ["w.grad"], folder, "--train", *flags)[0] for flags in ([], ["--no-optimize"])
    ]
    np.testing.assert_allclose(*results, rtol=1e-6)
    return results[0]


X, W = np.float32([1, 2, 3]), np.float32([0.5, -1, 0])
HEADS = """logits = Mul(x, w) squares = Mul(logits, logits) loss = ReduceSum<keepdims = 0>(squares)
    kept = ReduceSum(squares) sum = ReduceSum<keepdims = 0>(logits) magnitudes = Abs(logits)
    logs = Log(magnitudes) best = ArgMax<keepdims = 0>(logits) hit = Cast<to = 1>(best)"""


@pytest.mark.parametrize(
    "outputs",
    [
        "float loss, float[3] logits",
        "float[3] logits, float[1] kept",
        "float hit, float loss, float[3] logs",  # One is flat, and one has an infinite slope.
    ],
)
def test_only_a_scalar_loss_is_minimized(outputs, tmp_path):
    path = with_weights(f"(float[3] x) => ({outputs})", HEADS, tmp_path, w=W)
    assert_close(run(path, {"x": X}, ["w.grad"], tmp_path, "--train"), [2 * X * X * W])


def test_a_gradient_that_is_fed_adds_to_that_of_the_loss(tmp_path):
    signature = "(float[3] x) => (float loss, float[3] logits, float[3] magnitudes)"
    path = with_weights(signature, HEADS, tmp_path, w=W)
    for name, slope in ("logits", X), ("magnitudes", X * np.sign(W)):
        got = run(path, {"x": X, f"{name}.grad": X}, ["w.grad"], tmp_path, "--train")
        assert_close(got, [2 * X * X * W + X * slope])


def test_a_run_asks_which_output_is_the_loss(tmp_path):
    path = with_weights("(float[3] x) => (float loss, float sum)", HEADS, tmp_path, w=W)
    grapnel("cost", path, "--train")
    grapnel("cost", path, "--train", "--feed=sum.grad=scalar")
    grapnel("optimize", path, "--train", "-o", tmp_path / "step")
    for source, flags in (path, ["--train"]), (tmp_path / "step", []):
        asked = attempt("run", source, *flags)
        assert asked.returncode != 0 and "which output is the loss: 'loss' or 'sum'" in asked.stderr
        feeds = {"x": X, "sum.grad": np.float32(2)}
        assert_close(run(source, feeds, ["w.grad"], tmp_path, *flags), [2 * X])
    for names, wanted in (["sum"], X), (["sum", "loss"], X + 2 * X * X * W):
        flags = [f"--loss={name}" for name in names]
        assert_close(run(path, {"x": X}, ["w.grad"], tmp_path, "--train", *flags), [wanted])
    assert "'loss', 'sum'" in attempt("run", path, "--train", "--loss=lost").stderr


NORM = "BatchNormalization<training_mode = 1, momentum = 0.75>"
STATISTICS = {"scale": [1, 2, 3], "offset": [0, 1, 0], "mean": [1, 0, -1], "variance": [2, 1, 4]}


@pytest.mark.parametrize("outputs", ["", ", float[3] new_mean, float[3] new_variance"])
def test_running_statistics_are_state(outputs, tmp_path):
    body = f"y, new_mean, new_variance = {NORM}(x, scale, offset, mean, variance)"
    path = with_weights(
        f"(float[N,3,2] x) => (float[N,3,2] y{outputs})", body, tmp_path, **STATISTICS
    )
    x, flags = RANDOM.normal(2, 3, (4, 3, 2)).astype("f"), ["--train", "--optimizer=sgd"]
    names = {tensor["name"] for tensor in grapnel("run", path, *flags)["outputs"]}
    assert {name for name in names if name.endswith(".grad")} == {"scale.grad", "offset.grad"}
    got = run(path, {"x": x, "mean": X}, ["mean.next", "variance.next"], tmp_path, *flags)
    old = np.float32(STATISTICS["variance"])
    assert_close(got, [0.75 * X + 0.25 * x.mean((0, 2)), 0.75 * old + 0.25 * x.var((0, 2))])


@pytest.mark.parametrize("second", ["mean, variance", "m1, v1"])
def test_two_calls_of_a_batch_norm_update_it_in_turn(second, tmp_path):
    body = f"""a, m1, v1 = {NORM}(x, scale, offset, mean, variance) twice = Add(x, x)
        b, m2, v2 = {NORM}(twice, scale, offset, {second}) y = Mul(a, b)"""
    path = with_weights("(float[4,3] x) => (float[4,3] y)", body, tmp_path, **STATISTICS)
    x = RANDOM.normal(2, 3, (4, 3)).astype("f")
    mean, variance = np.float32(STATISTICS["mean"]), np.float32(STATISTICS["variance"])
    for batch in x, 2 * x:
        mean, variance = 0.75 * mean + 0.25 * batch.mean(0), 0.75 * variance + 0.25 * batch.var(0)
    got = run(path, {"x": x}, ["mean.next", "variance.next"], tmp_path, "--train")
    assert_close(got, [mean, variance])


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceL2(w, last)",
        "s = ReduceSumSquare(w, last) y = Sqrt(s)",
        "p = Mul(w, w) s = ReduceSum(p, last) y = Pow(s, half)",
        'p = Einsum<equation = "ij,ij->i">(w, w) y = Sqrt(p)',
    ],
)
def test_a_norm_is_flat_at_zero(body, tmp_path):
    got = slopes(body, [[0, 0], [3, 4]], tmp_path, last=np.int64([-1]), half=0.5)
    np.testing.assert_allclose(got, [[0, 0], [0.6, 0.8]], rtol=1e-5)


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("y = Max(w, one)", [[0, 0.5, 1, 1]]),
        ("y = Min(one, w)", [[1, 0.5, 0, 0]]),
        ("y = Max(w, zero)", [[0.5, 1, 1, 1]]),
        ("y = Clip(w, one)", [[0, 0, 1, 1]]),
        ("y = Clip(w, zero, two)", [[0, 1, 0, 0]]),
        ("y = PRelu(w, two)", [[2, 1, 1, 1]]),
        ("y = ReduceMax(w, last)", [[0, 0, 0.5, 0.5]]),
        (
            "m = ReduceMax(w, last) i = ArgMax<axis = 1>(w) f = Cast<to = 1>(i) y = Add(m, f)",
            [[0, 0, 1, 0]],
        ),
        ("image = Unsqueeze(w, first) y = GlobalMaxPool(image)", [[0, 0, 1, 0]]),
    ],
)
def test_ties_go_as_in_pytorch(body, wanted, tmp_path):
    numbers = {"zero": 0, "one": 1, "two": 2, "last": np.int64([-1]), "first": np.int64([0])}
    np.testing.assert_array_equal(slopes(body, [[0, 1, 2, 2]], tmp_path, **numbers), wanted)


# With a scale of 0.5, these are -9, -8.4, 0.2, 7.4, 7.6 and 300 steps.
STEPS = [[-4.5, -4.2, 0.1], [3.7, 3.8, 150]]


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("q = QuantizeLinear(w, s, z) y = DequantizeLinear(q, s, z)", [[0, 1, 1], [1, 1, 0]]),
        ("q = QuantizeLinear(w, s) y = DequantizeLinear(q, s)", [[0, 0, 1], [1, 1, 0]]),
        (
            "q = QuantizeLinear<output_dtype = 22>(w, s) y = DequantizeLinear(q, s)",  # int4
            [[0, 1, 1], [1, 0, 0]],
        ),
        (
            "q = QuantizeLinear<axis = 0>(w, rows) y = DequantizeLinear<axis = 0>(q, rows)",
            [[0, 0, 1], [1, 1, 1]],
        ),
        (
            "q = QuantizeLinear<block_size = 2>(w, blocks)"
            " y = DequantizeLinear<block_size = 2>(q, blocks)",
            [[0, 0, 1], [0, 0, 1]],
        ),
        (
            "q = QuantizeLinear(w, s, z) t = Transpose(q) c = Min(t, most)"
            " y = DequantizeLinear(c, s, z)",
            [[0, 1, 1], [1, 0, 0]],
        ),
        (
            "q = QuantizeLinear(w, s, z) f = Cast<to = 1>(q) y = Mul(f, s)",
            [[0, 1, 1], [1, 1, 0]],
        ),
        ("q, d, o = DynamicQuantizeLinear(w) y = DequantizeLinear(q, d, o)", np.ones((2, 3))),
        (
            "q, d, o = DynamicQuantizeLinear(w) m = MatMulInteger(q, column, o)"
            " f = Cast<to = 1>(m) y = Mul(f, d)",
            [[1, -2, 3]] * 2,
        ),
    ],
)
def test_a_gradient_passes_through_quantization_within_its_range(body, wanted, tmp_path):
    values = {"s": 0.5, "z": np.uint8(8), "most": np.uint8(15), "rows": [0.5, 1]}
    values |= {"blocks": [[1, 1], [0.01, 1]], "column": np.int8([[1], [-2], [3]])}
    np.testing.assert_allclose(slopes(body, STEPS, tmp_path, 21, **values), wanted, rtol=1e-6)


def test_an_unknown_op_on_quantized_values_is_named(tmp_path):
    body = """q = QuantizeLinear(w, s) m = ours.Mystery(q) r = DequantizeLinear(m, s)
        y = Add(r, w)"""
    model = onnx.load(with_weights("() => (float[3] y)", body, tmp_path, w=W, s=0.5))
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("m", 2, [3]))
    error = attempt("cost", saved(model, tmp_path), "--train").stderr
    assert "Mystery" in error and "no gradient" in error
