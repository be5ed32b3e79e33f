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
