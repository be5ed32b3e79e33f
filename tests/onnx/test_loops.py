"""Loops, branches, sequences and sizes that depend on data, against ONNX Runtime."""

import numpy as np
import pytest
from command import attempt, feed_flags, grapnel, run
from small_models import keeps_results, normal, parse, saved

PRODUCT = """
    again = (int64 i, bool go, float[2, 4] h) => (bool on, float[2, 4] next, float[2, 4] each) {
        on = Identity(go)  p = MatMul(h, w)  next = Tanh(p)  each = Neg(next)
    }"""


def counted_loop():
    body = f'y, all = Loop<body {PRODUCT.replace("again =", "= again")}>(n, "", x)'
    return parse("(int64 n, float[2, 4] x, float[4, 4] w) => (float[2, 4] y, float[] all)", body)


def test_a_loop_runs_for_the_trips_that_it_is_fed(tmp_path):
    feeds = [{"n": np.array(n), "x": normal(2, 4), "w": normal(4, 4)} for n in (5, 1, 0)]
    keeps_results(counted_loop(), tmp_path, *feeds, flags=["--require-verify"])


def test_a_loop_is_priced_at_its_trips(tmp_path):
    path = saved(counted_loop(), tmp_path)
    unknown = grapnel("cost", path)
    assert unknown["macs"] == 32
    assert "trip_count" in [group["what"] for group in unknown["unknown"]]
    assert "--trips" in unknown["notes"]
    for flags in (["--trips=7"], ["--bind=n=7"], ["--bind=n=7", "--trips=100"]):
        cost = grapnel("cost", path, *flags)
        assert (cost["macs"], cost["unknown"]) == (7 * 32, [])


def test_a_loop_ends_on_data_and_its_variables_may_grow(tmp_path):
    body = """
        start = Constant<value = bool {1}>()
        y = Loop<body = grow(int64 i, bool go, float[n] a) => (bool on, float[m] b) {
            b = Concat<axis = 0>(a, x)  s = ReduceSumSquare<keepdims = 0>(b)
            limit = Constant<value = float {50}>()  on = Less(s, limit)
        }>("", start, x)"""
    model = parse("(float[k] x) => (float[] y)", body)
    keeps_results(model, tmp_path, {"x": normal(3)}, {"x": normal(20)})


def test_verification_outlasts_a_loop_that_never_ends(tmp_path):
    body = """
        start = Constant<value = bool {1}>()  a = Relu(x)
        y = Loop<body = spin(int64 i, bool go, float[2] h) => (bool on, float[2] b) {
            b = Neg(h)  on = Identity(go)
        }>("", start, a)"""
    path = saved(parse("(float[2] x) => (float[2] y)", body), tmp_path)
    verdict = grapnel("optimize", path, "-o", tmp_path / "out.onnx")["verification"]
    assert verdict["outcome"] == "partial"
    assert "has not ended" in verdict["message"]


@pytest.mark.parametrize("axis", [0, 1])
def test_scan_takes_any_axis_and_direction(axis, tmp_path):
    body = f"""
        y, all = Scan<num_scan_inputs = 1, scan_input_axes = [{axis}], scan_input_directions = [1],
                      scan_output_axes = [1], scan_output_directions = [{axis}],
                      body = step(float[3] s, float[3] e) => (float[3] t, float[3] o) {{
            t = Add(s, e)  o = Mul(t, first)
        }}>(first, x)"""
    model = parse("(float[3] first, float[a, b] x) => (float[3] y, float[] all)", body)
    keeps_results(model, tmp_path, {"first": normal(3), "x": normal(*[(5, 3), (3, 5)][axis])})


def test_sequences_are_split_changed_mapped_and_joined(tmp_path):
    body = """
        two = Constant<value = int64 {2}>()  last = Constant<value = int64 {-1}>()
        a = SplitToSequence<axis = 1>(x, two)  end = SequenceAt(a, last)  b = SequenceErase(a)
        c = SequenceInsert(b, end, last)
        d = SequenceMap<body = twice(float[] e) => (float[] f) { f = Add(e, e) }>(c)
        y = ConcatFromSequence<axis = 1>(d)  n = SequenceLength(d)"""
    model = parse("(float[2, k] x) => (float[] y, int64 n)", body)
    keeps_results(model, tmp_path, {"x": normal(2, 7)}, {"x": normal(2, 4)})


def search():
    body = """
        zero = Constant<value = float {0}>()  mask = Greater(x, zero)  at = NonZero(mask)
        points = Transpose(at)  found = GatherND(x, points)  count = Size(found)
        some = Cast<to = 9>(count)
        y = If(some) <then_branch = a() => (float[n] r) { r = Sqrt(found) },
                      else_branch = b() => (float[n] r) { r = Identity(found) }>"""
    return parse("(float[3, 5] x) => (float[n] y)", body)


def test_a_branch_may_follow_what_a_search_found(tmp_path):
    keeps_results(search(), tmp_path, {"x": normal(3, 5)}, {"x": -np.ones((3, 5), np.float32)})


def test_a_search_is_priced_at_its_bound(tmp_path):
    cost = grapnel("cost", saved(search(), tmp_path))
    assert cost["unknown"] == []
    assert "[2,15]" in cost["notes"]


def test_a_size_without_a_bound_is_measured(tmp_path):
    body = """
        e = Exp(x)  s = ReduceSum<keepdims = 0>(e)  n = Cast<to = 7>(s)
        zero = Constant<value = int64 {0}>()  one = Constant<value = int64 {1}>()
        r = Range(zero, n, one)  y = Cast<to = 1>(r)"""
    cost = grapnel("cost", saved(parse("(float[9] x) => (float[n] y)", body), tmp_path))
    assert cost["unknown"] == []
    assert "on random inputs" in cost["notes"]


@pytest.mark.parametrize(
    "body",
    [
        "y = GatherND(x, i)",
        "u = Constant<value = float[1] {1}>()  y = ScatterND(x, i, u)",
        "s = SequenceConstruct(x)  j = Squeeze(i)  y = SequenceAt(s, j)",
    ],
)
def test_an_index_out_of_range_is_named(body, tmp_path):
    path = saved(parse("(float[3] x, int64[1, 1] i) => (float[] y)", body), tmp_path)
    done = attempt("run", path, *feed_flags({"x": normal(3), "i": np.array([[7]])}, tmp_path))
    assert done.returncode == 1
    assert "7 is outside" in done.stderr


def test_random_ops_follow_their_seeds_and_are_verified(tmp_path):
    body = """
        a = RandomNormalLike<mean = 2.0, scale = 3.0>(x)
        b = RandomNormalLike<mean = 2.0, scale = 3.0>(x)
        c = RandomUniform<low = 1.0, high = 3.0, shape = [20000], seed = 5.0>()
        p = Constant<value = float {0.25}>()  on = Constant<value = bool {1}>()
        d = Dropout(x, p, on)
        logits = Constant<value = float[1, 2] {0, 1.0986123}>()
        e = Multinomial<sample_size = 20000>(logits)"""
    outputs = "float[] a, float[] b, float[] c, float[] d, int32[] e"
    path = saved(parse(f"(float[20000] x) => ({outputs})", body), tmp_path)
    grapnel("optimize", path, "--target=cpu", "-o", tmp_path / "ours", "--require-verify")
    feeds = {"x": np.ones(20000, np.float32)}
    a, b, c, d, e = drawn = run(path, feeds, "abcde", tmp_path)
    for again, first in zip(run(tmp_path / "ours", feeds, "abcde", tmp_path), drawn, strict=True):
        np.testing.assert_allclose(again, first, atol=1e-5)
    moments = [a.mean(), a.std(), np.corrcoef(a, b)[0, 1], c.mean(), c.min(), d.mean(), e.mean()]
    np.testing.assert_allclose(moments, [2, 3, 0, 2, 1, 1, 0.75], atol=0.06)
    assert abs((d == 0).mean() - 0.25) < 0.02
