"""Attention, rotary embeddings, Einsum and ONNX Runtime's fused ops, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from command import attempt, grapnel
from small_models import keeps_results, parse, saved

RANDOM = np.random.default_rng(0)
TYPES = {"float32": "float", "int32": "int32", "int64": "int64", "bool": "bool"}


def real(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def one_node(call, feeds, outputs="y", named=(0,)):
    """The sizes on the `named` axes of its real inputs are symbols."""

    def declare(name, value):
        is_data = value.ndim > 2 and value.dtype == np.float32
        sizes = [f"n{n}" if is_data and i in named else str(n) for i, n in enumerate(value.shape)]
        return f"{TYPES[value.dtype.name]}[{', '.join(sizes)}] {name}".replace("[]", "")

    inputs = ", ".join(itertools.starmap(declare, feeds.items()))
    names = [name.strip() for name in outputs.split(",") if name.strip(' "')]
    results = ", ".join(f"{'int32' if name == 'counts' else 'float'}[] {name}" for name in names)
    model = parse(f"({inputs}) => ({results})", f"{outputs} = {call}", opset=23)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def check(folder, call, outputs="y", named=(0,), **feeds):
    written = keeps_results(one_node(call, feeds, outputs, named), folder, feeds)
    assert len(written.graph.node) == 1


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("hidden", [False, -np.inf, np.finfo(np.float32).min])
def test_a_query_that_sees_no_key_gives_zeros(hidden, causal, tmp_path):
    allowed = RANDOM.random((2, 1, 5, 5)) < 0.7
    allowed[0, 0, 2] = False
    mask = allowed if hidden is False else np.where(allowed, real(5, 5), np.float32(hidden))
    q, k, v = real(2, 6, 5, 8), real(2, 2, 5, 8), real(2, 2, 5, 4)
    check(tmp_path, f"Attention<is_causal = {causal}>(q, k, v, mask)", q=q, k=k, v=v, mask=mask)


@pytest.mark.parametrize(("past", "new"), [(7, 1), (4, 3), (0, 3)])
def test_grouped_heads_with_a_cache(past, new, tmp_path):
    call = 'Attention<is_causal = 1, q_num_heads = 6, kv_num_heads = 2>(q, k, v, "", pk, pv)'
    feeds = {"q": real(2, new, 48), "k": real(2, new, 16), "v": real(2, new, 16)}
    feeds |= {"pk": real(2, 2, past, 8), "pv": real(2, 2, past, 8)}
    check(tmp_path, call, "y, keys, values", **feeds)


def test_attention_reaches_its_kernel_without_repeating_heads(tmp_path):
    feeds = {"q": real(1, 8, 96, 32), "k": real(1, 2, 96, 32), "v": real(1, 2, 96, 32)}
    model = one_node("Attention<is_causal = 1>(q, k, v)", feeds, named=())
    cost = grapnel("cost", saved(model, tmp_path))
    kernels = [node["kernel"] for node in cost["nodes"]]
    assert "attention" in kernels
    assert not {"strided copy", "reference"} & set(kernels)


@pytest.mark.parametrize(
    ("held", "new", "lengths"), [(0, 4, [4, 4]), (6, 1, [7, 4]), (9, 1, [3, 8])]
)
@pytest.mark.parametrize("more", ["", ", local_window_size = 3, softcap = 2.0", ", do_rotary = 1"])
def test_group_query_attention(held, new, lengths, more, tmp_path):
    rotary = {"cos": real(12, 8), "sin": real(12, 8)} if "rotary" in more else {}
    feeds = {"q": real(2, new, 64), "k": real(2, new, 32), "v": real(2, new, 32)}
    # A cache holds zeros past each batch's length.
    is_held = np.arange(held)[:, None] < np.reshape(lengths, (2, 1, 1, 1)) - new
    feeds |= {name: real(2, 2, held, 16) * is_held for name in ("pk", "pv")}
    feeds |= {"last": np.int32(lengths) - 1, "total": np.array(max(lengths), np.int32), **rotary}
    call = f"com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2{more}>"
    check(tmp_path, f"{call}({', '.join(feeds)})", "y, keys, values", **feeds)


@pytest.mark.parametrize("square", ["Mul(d, d)", "Pow(d, two)"])
def test_a_raised_opset_gets_whole_ops_and_proved_sizes(square, tmp_path):
    model = parse(
        "(float[B,S,8] x) => (float[B,S,8] y)",
        f"""two = Constant<value_float = 2.0>()
        one = Constant<value_float = 1.0>() half = Constant<value_float = 0.5>()
        root = Constant<value_float = 1.41421356>() tiny = Constant<value_float = 1e-5>()
        m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) s = {square} v = ReduceMean<axes = [-1]>(s)
        e = Add(v, tiny) r = Sqrt(e) n = Div(d, r)
        a = Div(n, root) b = Erf(a) c = Add(b, one) g = Mul(n, c) y = Mul(g, half)""",
        opset=13,
    )
    written = keeps_results(model, tmp_path, {"x": real(2, 3, 8)}, flags=["--opset=20"])
    assert [node.op_type for node in written.graph.node] == ["LayerNormalization", "Gelu"]
    sizes = written.graph.value_info[0].type.tensor_type.shape.dim
    assert [size.dim_param or size.dim_value for size in sizes] == ["B", "S", 8]


def test_onnx_runtime_finds_a_gelu_that_was_spelled_another_way(tmp_path):
    model = parse(
        "(float[B,8] x) => (float[B,8] y)",
        """one = Constant<value_float = 1.0>() half = Constant<value_float = 0.5>()
        root = Constant<value_float = 0.70710678>()
        a = Mul(x, root) b = Erf(a) c = Add(b, one) g = Mul(half, c) y = Mul(x, g)""",
        opset=18,
    )
    keeps_results(model, tmp_path, {"x": real(2, 8)})

    def ops_that_run(name):
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / "fused.onnx")
        onnxruntime.InferenceSession(tmp_path / name, options)
        return [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]

    assert "Erf" in ops_that_run("model.onnx")
    assert ops_that_run("out.onnx") == ["Gelu"]


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [16, 32])
def test_a_rotary_embedding_reaches_its_kernel(interleaved, turned, tmp_path):
    call = f"RotaryEmbedding<interleaved = {interleaved}, rotary_embedding_dim = {turned}>"
    angles = {name: real(1, 96, turned // 2) for name in ("cos", "sin")}
    check(tmp_path, f"{call}(x, cos, sin)", named=(), x=real(1, 4, 96, 32), **angles)
    ops = [node["op"] for node in grapnel("cost", tmp_path / "model.onnx")["nodes"]]
    assert "fused_rotary" in ops


LENGTHS = np.int32([5, 3])
FLAGS = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])


@pytest.mark.parametrize("mask", [LENGTHS, FLAGS, np.stack([FLAGS] * 5, 1)])
@pytest.mark.parametrize("more", ["", ", unidirectional = 1", ", scale = 0.5"])
def test_vendor_attention(mask, more, tmp_path):
    call = f"com.microsoft.Attention<num_heads = 2{more}>(x, w, b, mask)"
    check(tmp_path, call, x=real(2, 5, 6), w=real(6, 24), b=real(24), mask=mask)
    call = f"com.microsoft.MultiHeadAttention<num_heads = 2{more}>(q, k, v, b, mask, more)"
    q, k, v = real(2, 5, 8), real(2, 5, 8), real(2, 5, 4)
    check(tmp_path, call, q=q, k=k, v=v, b=real(20), mask=mask, more=real(1, 2, 5, 5))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.int64([3]), np.int64([[0, 1, 2], [5, 4, 8]])])
def test_vendor_rotary_embedding(interleaved, positions, tmp_path):
    call = f"com.microsoft.RotaryEmbedding<interleaved = {interleaved}>(x, at, cos, sin)"
    for x in real(2, 3, 16), real(2, 2, 3, 8):
        check(tmp_path, call, x=x, at=positions, cos=real(9, 4), sin=real(9, 4))


@pytest.mark.parametrize(
    ("call", "outputs"),
    [
        ("com.microsoft.Gelu(x)", "y"),
        ("com.microsoft.FastGelu(x, a)", "y"),
        ("com.microsoft.BiasGelu(x, a)", "y"),
        ("com.microsoft.QuickGelu(x)", "y"),
        ("com.microsoft.FusedMatMul<transB = 1, alpha = 0.3>(x, z)", "y"),
        ("SimplifiedLayerNormalization<epsilon = 0.01>(x, a)", "y"),
        ("com.microsoft.SkipLayerNormalization(x, z, a)", "y"),
        ("com.microsoft.SkipLayerNormalization(x, z, a, b, c)", 'y, "", "", sum'),
        ("com.microsoft.SkipSimplifiedLayerNormalization(x, z, a, b)", 'y, "", "", sum'),
    ],
)
def test_vendor_activations_and_norms(call, outputs, tmp_path):
    feeds = {"x": real(2, 3, 8), "z": real(2, 3, 8), "a": real(8), "b": real(8), "c": real(8)}
    used = call.split("(")[1][:-1].split(", ")
    check(tmp_path, call, outputs, **{name: feeds[name] for name in used})


def test_vendor_embedding(tmp_path):
    feeds = {"ids": RANDOM.integers(0, 9, (2, 5), np.int32), "kinds": 1 - FLAGS}
    feeds |= {"words": real(9, 8), "places": real(7, 8), "segments": real(2, 8)}
    feeds |= {"scale": real(8), "bias": real(8), "mask": FLAGS}
    call = f"com.microsoft.EmbedLayerNormalization({', '.join(feeds)})"
    check(tmp_path, call, "y, counts, sum", **feeds)


@pytest.mark.parametrize(
    "equation",
    [
        "abc,cde->abde",
        "aecd,abcd->acbe",
        "abcd,cde->abe",
        "*ab,*bc->*ac",
        "*b,bc",
        "ab,bc,cd->da",
        "a,b->ba",
        "abc,abc->",
        "abc,d->b",
        "cab",
    ],
)
def test_einsum(equation, tmp_path):
    sizes = {"a": [2], "b": [3], "c": [4], "d": [5], "e": [6], "*": [2, 7]}
    terms = equation.split("->")[0].split(",")
    feeds = {f"x{i}": real(*(n for x in term for n in sizes[x])) for i, term in enumerate(terms)}
    call = f'Einsum<equation = "{equation.replace("*", "...")}">({", ".join(feeds)})'
    check(tmp_path, call, **feeds)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("Attention<q_num_heads = 0, kv_num_heads = 2>(x, x, x)", "q_num_heads cannot be 0"),
        ("Attention<q_num_heads = 2, kv_num_heads = 4>(x, x, x)", "2 heads cannot share 4"),
        ("RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 6>(x, x, x)", "cannot turn 6"),
        ('Einsum<equation = "ab,bc->ac">(x, x)', "does not suit operand 0"),
        ('Einsum<equation = "abc->ad">(x)', "cannot give that result"),
    ],
)
def test_a_bad_node_is_named(call, cause, tmp_path):
    done = attempt("inspect", saved(one_node(call, {"x": real(2, 3, 8)}), tmp_path))
    assert done.returncode == 1
    assert "node 'y'" in done.stderr
    assert cause in done.stderr
