"""Which layers `quantize` finds, which samples it takes, and how large its file is."""

import ml_dtypes
import numpy as np
import pytest
from command import attempt, grapnel, run
from quantizing import error_of, in_stock_runtime, model_of, normal, quantize
from small_models import saved

W, ROWS = normal(256, 256) / 16, normal(16, 256, seed=1)
ROW_TO_ROW = "(float[N,256] x) => (float[N,256] y)"
MODES = [("--weights=int8",), ("--weights=int4",), ()]


def share_of_size(folder):
    return (folder / "out.onnx").stat().st_size / (folder / "model.onnx").stat().st_size


def assert_near_original(folder, feeds, bound=0.2):
    (expected,), (theirs,) = (
        in_stock_runtime(folder / f"{n}.onnx", feeds) for n in ("model", "out")
    )
    assert 0 < error_of(theirs, expected) < bound
    assert 0 < error_of(run(folder / "out.onnx", feeds, ["y"], folder)[0], expected) < bound


def quantize_in(mode, model, folder, **samples):
    return quantize(model, folder, *mode, **({} if mode else samples))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) d = Tanh(c) y = MatMul(d, w)",
        "a = Gemm<alpha = 0.5>(x, w) b = Gemm<alpha = 2.0>(a, w) y = Gemm<alpha = 1.5>(b, w)",
        "t = Transpose(w) a = MatMul(x, t) b = Gemm<transB = 1>(a, w) y = MatMul(b, w)",
    ],
)
def test_shared_weights_are_stored_once_for_each_way_that_they_are_read(mode, body, tmp_path):
    report = quantize_in(mode, model_of(ROW_TO_ROW, body, w=W), tmp_path, x=ROWS)
    assert report["quantized_layers"] == 3
    assert share_of_size(tmp_path) < (0.8 if "Transpose" in body else 0.3)
    assert_near_original(tmp_path, {"x": ROWS})


@pytest.mark.parametrize(("words", "quantized"), [(64, 2), (4096, 1)])
def test_tied_embeddings_get_a_copy_only_if_the_file_still_shrinks(words, quantized, tmp_path):
    model = model_of(
        f"(int64[N] x) => (float[N,{words}] y)",
        "a = Gather(table, x) b = MatMul(a, w) t = Transpose(table) y = MatMul(b, t)",
        table=normal(words, 256),
        w=W,
    )
    report = quantize(model, tmp_path, "--weights=int8")
    assert report["quantized_layers"] == quantized
    assert quantized == 2 or "enlarge" in report["layers"][1]["reason"]
    assert report["weight_bytes_after"] < report["weight_bytes_before"]
    assert_near_original(tmp_path, {"x": np.arange(8)})


def assert_table_shrinks(model, last_row, weights, bound, tmp_path):
    source, output = saved(model, tmp_path), tmp_path / "out.grapnel"
    grapnel("quantize", source, "-o", output, "--target=cpu", f"--weights={weights}")
    assert output.stat().st_size < 0.3 * source.stat().st_size
    feeds = {"x": np.array([3, last_row, -2, 0])}
    (expected,) = in_stock_runtime(source, feeds)
    assert 0 < error_of(run(output, feeds, ["y"], tmp_path)[0], expected) < bound


@pytest.mark.parametrize(("weights", "bound"), [("int8", 0.02), ("int4", 0.25)])
def test_a_tied_embedding_shares_the_integers_in_our_own_format(weights, bound, tmp_path):
    model = model_of(
        "(int64[N] x) => (float[N,500] y)",
        "a = Gather(table, x) y = Gemm<transB = 1>(a, table)",
        table=normal(500, 256),
    )
    assert_table_shrinks(model, 499, weights, bound, tmp_path)


@pytest.mark.parametrize(("weights", "bound"), [("int8", 0.02), ("int4", 0.25)])
def test_a_large_embedding_of_its_own_is_quantized_too(weights, bound, tmp_path):
    model = model_of(
        "(int64[N] x) => (float[N,512] y)",
        "a = Gather(table, x) y = MatMul(a, w)",
        table=normal(5000, 128),
        w=normal(128, 512),
    )
    assert_table_shrinks(model, 4999, weights, bound, tmp_path)


def test_a_model_with_nothing_to_gain_is_copied(tmp_path):
    model = model_of("(float[N,2] x) => (float[N,2] y)", "y = MatMul(x, w)", w=normal(2, 2))
    assert quantize(model, tmp_path, "--weights=int8")["quantized_layers"] == 0
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()


BRANCHES = """If(flag) <
    then_branch = a () => (float[N,256] p) { t = Transpose(w) p = MatMul(x, t) },
    else_branch = b () => (float[N,256] q) { t = Transpose(w) r = Relu(x) q = MatMul(r, t) }>"""
NESTED = {
    "if": (f"y = {BRANCHES}", 2),
    "loop": (
        """y = Loop(trips, , x) <body = step (int64 i, bool go, float[N,256] h) =>
        (bool on, float[N,256] next) { on = Identity(go) next = Gemm<alpha = 0.9>(h, w) }>""",
        1,
    ),
    "if in a loop": (
        f"""y = Loop(trips, , x) <body = step (int64 i, bool go, float[N,256] h) =>
        (bool on, float[N,256] next) {{ on = Identity(go) z = {BRANCHES} next = Add(h, z) }}>""",
        2,
    ),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("form", NESTED)
def test_products_in_loops_and_branches(mode, form, tmp_path):
    body, layers = NESTED[form]
    signature = "(float[N,256] x, bool flag) => (float[N,256] y)"
    model = model_of(signature, body, w=W, trips=np.int64(2))
    report = quantize_in(mode, model, tmp_path, x=ROWS, flag=np.arange(16) % 2 == 0)
    assert report["quantized_layers"] == len(report["layers"]) == layers
    assert all(layer["saving_us"] > 0 for layer in report["layers"])
    assert share_of_size(tmp_path) < 0.3 * layers
    assert report["weight_bytes_after"] < 0.3 * layers * report["weight_bytes_before"]
    for flag in (False, True):
        assert_near_original(tmp_path, {"x": ROWS, "flag": np.array(flag)})


@pytest.mark.parametrize("form", NESTED)
def test_loops_and_branches_in_our_own_format(form, tmp_path):
    body, layers = NESTED[form]
    signature = "(float[N,256] x, bool flag) => (float[N,256] y)"
    path = saved(model_of(signature, body, w=W, trips=np.int64(2)), tmp_path)
    report = grapnel("quantize", path, "-o", tmp_path / "ours", "--weights=int8", "--target=cpu")
    assert report["quantized_layers"] == layers
    assert (tmp_path / "ours").stat().st_size < 0.35 * layers * path.stat().st_size
    feeds = {"x": ROWS, "flag": np.array(True)}
    (ours,) = run(tmp_path / "ours", feeds, ["y"], tmp_path)
    assert 0 < error_of(ours, in_stock_runtime(path, feeds)[0]) < 0.02


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "gemm", ["Gemm<alpha = 0.5>(x, w)", "Gemm(x, w, row)", "Gemm<beta = 2.0, transB = 1>(x, w, x)"]
)
def test_every_form_of_gemm(mode, gemm, tmp_path):
    model = model_of(ROW_TO_ROW, f"y = {gemm}", w=W, row=normal(1, 256))
    assert quantize_in(mode, model, tmp_path, x=ROWS)["quantized_layers"] == 1
    assert_near_original(tmp_path, {"x": ROWS})


@pytest.mark.parametrize(
    ("product", "reason"),
    [
        ("y = Gemm<transB = 1>(a, a)", "no constant weights"),
        ("t = Transpose(a) y = MatMul(other, t)", "left operand"),
        ("t = Transpose(a) y = Gemm<transA = 1>(t, other)", "transposed"),
        ("b = MatMul(a, batch) y = Flatten(b)", "batch of matrices"),
        ("b = Unsqueeze(a, two) c = Conv(b, filter) y = Flatten(c)", "convolution"),
        (
            "b = Unsqueeze(a, two) c = ConvTranspose(b, filter) y = Flatten(c)",
            "no quantized kernel",
        ),
        ("y = ours.Dense(a, other)", "unknown"),
    ],
)
def test_a_product_that_is_left_out_says_why(product, reason, tmp_path):
    others = {"other": W + 1, "batch": normal(2, 256, 4), "filter": normal(256, 256, 1)}
    model = model_of(
        "(float[N,256] x) => (float[A,B] y)",
        f"a = MatMul(x, w) {product}",
        w=W,
        two=np.array([2]),
        **others,
    )
    first, second = quantize(model, tmp_path, "--weights=int8")["layers"]
    assert first["arithmetic"] == "int8 weights" and reason in second["reason"]
    said = attempt("quantize", tmp_path / "model.onnx", "-o", tmp_path / "o.onnx", "--weights=int8")
    assert "1 of 2 layers" in said.stdout and reason in said.stdout


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        (ml_dtypes.bfloat16, "wide = Cast<to = 1>(w) y = MatMul(x, wide)"),
        (np.float16, "wide = Cast<to = 1>(w) y = MatMul(x, wide)"),
        (ml_dtypes.bfloat16, "a = Cast<to = 16>(x) b = MatMul(a, w) y = Cast<to = 1>(b)"),
        (np.float16, "a = Cast<to = 10>(x) b = MatMul(a, w) y = Cast<to = 1>(b)"),
    ],
)
def test_weights_in_16_bits(mode, dtype, body, tmp_path):
    w, x = (normal(512, 512) / 22).astype(dtype), normal(16, 512, seed=1)
    model = model_of("(float[N,512] x) => (float[N,512] y)", body, w=w)
    assert quantize_in(mode, model, tmp_path, x=x)["quantized_layers"] == 1
    assert share_of_size(tmp_path) < 0.55
    (theirs,) = in_stock_runtime(tmp_path / "out.onnx", {"x": x})
    assert error_of(theirs, x @ w.astype("f")) < (0.1 if "--weights=int4" in mode else 0.02)


@pytest.mark.parametrize(
    ("body", "extra"),
    [
        ("a = MatMul(x, w) b = Add(a, extra) y = Softmax(b)", np.where(ROWS > 1, -np.inf, 0)),
        (
            "gap = IsNaN(extra) a = Where(gap, x, extra) y = MatMul(a, w)",
            np.where(ROWS > 1, np.nan, ROWS),
        ),
    ],
)
def test_samples_may_hold_masks_and_gaps(body, extra, tmp_path):
    model = model_of("(float[N,256] x, float[N,256] extra) => (float[N,256] y)", body, w=W)
    feeds = {"x": ROWS, "extra": extra.astype("f")}
    assert quantize(model, tmp_path, **feeds)["quantized_layers"] == 1
    assert_near_original(tmp_path, feeds, 0.05)


@pytest.mark.parametrize("sample", range(4))
def test_a_layer_that_meets_a_nan_stays_in_floats(sample, tmp_path):
    model = model_of(
        "(float[N,256] x, float[N,256] gaps) => (float[N,256] y, float[N,256] z)",
        "y = MatMul(x, w) z = MatMul(gaps, other)",
        w=W,
        other=W.T,
    )
    gaps = ROWS[:4].copy()
    gaps[sample, 0] = np.nan
    clean, spoilt = quantize(model, tmp_path, x=ROWS[:4], gaps=gaps)["layers"]
    assert clean["arithmetic"] == "int8" and "NaN" in spoilt["reason"]


def test_an_empty_cache_is_taken_and_gives_no_range(tmp_path):
    model = model_of(
        "(float[N,S,256] x, float[N,P,256] past) => (float[N,T,256] y)",
        "new = MatMul(x, w) old = MatMul(past, other) y = Concat<axis = 1>(old, new)",
        w=W,
        other=W.T,
    )
    x = normal(16, 8, 256)
    new, old = quantize(model, tmp_path, x=x, past=x[:, :0])["layers"]
    assert new["arithmetic"] == "int8" and "empty" in old["reason"]
    assert_near_original(tmp_path, {"x": x, "past": x}, 0.05)
