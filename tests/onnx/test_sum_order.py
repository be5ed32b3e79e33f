"""Every mode keeps each element of a result, and `optimize` says what it has checked."""

import numpy as np
import onnx
import pytest
from command import assert_close, attempt, grapnel, run
from onnx import numpy_helper
from random_sums import RandomSums
from small_models import compute, normal, parse, saved


def allowed_errors(model, feeds, expected):
    """For each element: its move when all but whole numbers are nudged by about 100 roundings."""
    allowed = 1e-5 * np.abs(expected) + 1e-6
    for turn in range(8):
        rng, sign = np.random.default_rng(turn // 2), (-1) ** turn

        def nudged(x, rng=rng, sign=sign):
            moved = x * (1 + sign * 1e-5 * rng.uniform(-1, 1, x.shape))
            return np.where(x == np.round(x), x, moved).astype(np.float32)

        moved = onnx.ModelProto.FromString(model.SerializeToString())
        for constant in moved.graph.initializer:
            value = nudged(numpy_helper.to_array(constant))
            constant.CopyFrom(numpy_helper.from_array(value, constant.name))
        (result,) = compute(moved.SerializeToString(), {k: nudged(x) for k, x in feeds.items()})
        allowed = np.fmax(allowed, 3 * np.abs(result - expected))
    return allowed


@pytest.mark.parametrize("seed", range(200))
def test_random_sums_keep_each_element(seed, tmp_path):
    case = RandomSums(seed)
    model = case.model()
    path, names = saved(model, tmp_path), [case.output]
    (expected,) = compute(path, case.feeds)
    allowed = allowed_errors(model, case.feeds, expected)
    grapnel("optimize", path, "-o", tmp_path / "out.onnx")
    grapnel("optimize", path, "--target=cpu", "-o", tmp_path / "ours")
    for mode, (result,) in {
        "plain": run(path, case.feeds, names, tmp_path, "--no-optimize"),
        "fused": run(path, case.feeds, names, tmp_path),
        "export": compute(tmp_path / "out.onnx", case.feeds),
    }.items():
        is_right = np.isclose(result, expected, rtol=0, atol=allowed, equal_nan=True)
        assert is_right.all(), (mode, result[~is_right], expected[~is_right])


@pytest.mark.parametrize("sentinels", [1, 50, 99])
@pytest.mark.parametrize("sentinel", [-9999, -1e9, 1e20])
def test_no_sentinel_hides_an_error_from_the_tests(sentinel, sentinels):
    expected = np.where(np.arange(100) < sentinels, sentinel, normal(100)).astype(np.float32)
    assert_close([expected * np.float32(1 + 1e-6)], [expected])
    with pytest.raises(AssertionError):
        assert_close([expected + np.float32(0.01)], [expected])


def with_weights(model, **shapes):
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(normal(*shape), name))
    return model


def test_sizes_that_were_asked_for_and_left_out_are_named(tmp_path):
    body = "t = Transpose(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)"
    path = saved(parse("(float[seq, 64] x) => (float[seq, 64] y)", body), tmp_path)
    command = ("optimize", path, "-o", tmp_path / "out.onnx")
    verdict = grapnel(*command, "--dim=seq=20")["verification"]
    assert (verdict["outcome"], verdict["sizes_checked"]) == ("passed", ["seq=20", "seq=3"])
    verdict = grapnel(*command, "--dim=seq=1000000")["verification"]
    assert (verdict["outcome"], verdict["sizes_left_out"]) == ("partial", ["seq=1000000"])
    assert "not at seq=1000000, since the graph is too large" in verdict["message"]
    assert "seq=1000000" in attempt(*command, "--dim=seq=1000000", "--require-verify").stderr


@pytest.mark.parametrize(
    ("shape", "body", "weights", "least"),
    [
        ("1, 1, n", "y = Conv<strides=[320]>(x, w)", {"w": (4, 1, 400)}, 400),
        ("1, 1, n", "r = Relu(x) y = MaxPool<kernel_shape=[2000]>(r)", {}, 2000),
        (
            "batch, bands, n",
            "c = Conv<strides=[2], pads=[1, 1]>(x, w) y = Add(c, places)",
            {"w": (4, 80, 3), "places": (4, 1500)},
            3000,
        ),
    ],
)
def test_speech_models_are_verified_at_sizes_that_work(shape, body, weights, least, tmp_path):
    model = with_weights(parse(f"(float[{shape}] x) => (float[?, ?, ?] y)", body), **weights)
    command = ("optimize", saved(model, tmp_path), "-o", tmp_path / "out.onnx", "--require-verify")
    checked = grapnel(*command)["verification"]["sizes_checked"]
    assert len(checked) == 2
    assert all(int(sizes.rpartition("n=")[2]) >= least for sizes in checked)
