"""Small ONNX models, in ONNX's text form, against ONNX Runtime."""

import os

import numpy as np
import onnx
import pytest
from command import SHARED, assert_close, attempt, grapnel, run
from onnx import numpy_helper
from small_models import compute

from benchmarks.common.onnx_models import models_in, random_feeds

WEIGHTS = {"w": (8, 8, 3, 3), "d": (8, 1, 3, 3), "v": (8,), "c": (8, 1, 1), "m": (8, 8)}
NORM = "BatchNormalization(t, v, v, v, v)"
FOLDABLE = f"t = Conv<pads = [1, 1, 1, 1]>(INPUT, w) u = {NORM}"


def make(body, opset=17, inputs="", output="float[?, ?, ?, ?]", constants="", functions=""):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}, "ours": 1], producer_name: "me">'
        f"model (float[batch, 8, 9, 10] x {inputs}) => ({output} y) <{constants}> {{ {body} }}"
        + functions
    )
    random = np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        value = random.uniform(0.1 if name == "v" else -0.5, 0.5, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model


def ops_of(graph):
    inner = [op for node in graph.node for a in node.attribute for op in ops_of(a.g)]
    return [node.op_type for node in graph.node] + inner


def check(model, folder, runs=True, **given):
    """Returns the ops of the optimized model."""
    path, out = folder / "model.onnx", folder / "out.onnx"
    onnx.save(model, path)
    feeds = random_feeds(model, batch=2) | {name: np.array(x) for name, x in given.items()}
    expected, names = compute(path, feeds), [output.name for output in model.graph.output]
    grapnel("optimize", path, "-o", out)
    grapnel("optimize", path, "--target=cpu", "-o", folder / "ours")
    onnx.checker.check_model(out, full_check=True)
    assert_close(compute(out, feeds), expected)
    for source, *flags in [(path,), (path, "--no-optimize"), (folder / "ours",)] * runs:
        assert_close(run(source, feeds, names, folder, *flags), expected)
    written = onnx.load(out)
    assert (written.opset_import, written.producer_name) == (
        model.opset_import,
        model.producer_name,
    )
    assert written.graph.output == model.graph.output
    return ops_of(written.graph)


@pytest.mark.parametrize("opset", [7, 10, 11, 13, 18, 21])
def test_padding_norm_and_steps_fold_into_the_convolution(opset, tmp_path):
    pads = "0, 0, 1, 2, 0, 0, 0, 1"
    pad = f"Pad<pads = [{pads}]>(x)" if opset < 11 else "Pad(x, pads)"
    body = f"""p = {pad} t = Conv<group = 8, strides = [2, 1]>(p, d, v) n = {NORM}
        s = Mul(n, c) a = Add(c, s) r = Relu(a) k = Dropout(r) y = Min(k, six)"""
    model = make(body, opset, constants=f"int64[8] pads = {{{pads}}}, float six = {{6}}")
    if opset == 7:
        model.graph.node[-1].CopyFrom(onnx.helper.make_node("Clip", ["k"], ["y"], min=0.0, max=6.0))
    assert check(model, tmp_path) == ["Conv", "Clip"]


@pytest.mark.parametrize(
    "body",
    [
        "y = ConvTranspose<group = 8, strides = [2, 3], output_padding = [1, 0]>(x, d, v)",
        f"t = ConvTranspose<pads = [1, 0, 2, 1], dilations = [2, 1]>(x, w) y = {NORM}",
        'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, w)',
        "y = MaxPool<kernel_shape = [3, 2], strides = [2, 3], ceil_mode = 1>(x)",
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1],"
        " ceil_mode = 1, count_include_pad = 1>(x)",
        't = Conv(x, w) u = Resize<mode = "linear">(t, , scales) y = Conv(u, w)',
        't = Conv(x, w) y = Resize<mode = "cubic">(t, , scales)',
        't = Conv(x, w) u = DepthToSpace<blocksize = 2, mode = "CRD">(t) y = Tanh(u)',
        "t = Conv(x, w) a, b = Split<axis = 1>(t) u = Concat<axis = -3>(b, a) y = PRelu(u, c)",
        "t = Conv(x, w) u = Slice(t, ends, starts, axes, back) y = Conv<pads=[1,1,1,1]>(u, w)",
        "t = Conv(x, w) g = GlobalAveragePool(t) h = HardSigmoid(g) y = Mul(t, h)",
        "t = InstanceNormalization(x, v, v) u = Softmax<axis = 1>(t) y = Erf(u)",
        "t = Transpose<perm = [0, 2, 3, 1]>(x) u = MatMul(t, m) y = LayerNormalization(u, v, v)",
    ],
)
def test_ops_between_convolutions(body, tmp_path):
    constants = """float[4] scales = {1, 1, 2, 1.5}, int64[2] starts = {1, -100},
        int64[2] ends = {9223372036854775807, -2}, int64[2] axes = {3, 2},
        int64[2] back = {-2, -1}"""
    assert len(check(make(body, constants=constants), tmp_path)) <= body.count("(")


def test_shape_arithmetic_goes_and_the_batch_stays_symbolic(tmp_path):
    body = """s = Shape(x) n = Gather(s, zero) l = Unsqueeze(n, first) k = Concat<axis = 0>(l, rest)
        r = Reshape(x, k) p = MatMul(r, m) f = Flatten<axis = 2>(p)
        q = MatMul(f, m) y = Add(q, v)"""
    constants = "int64 zero = {0}, int64[1] first = {0}, int64[2] rest = {90, 8}"
    model = make(body, output="float[rows, 8]", constants=constants)
    assert check(model, tmp_path) == ["Reshape", "MatMul", "Reshape", "Gemm"]
    assert onnx.load(tmp_path / "out.onnx").graph.input == model.graph.input


@pytest.mark.parametrize("flag", [False, True])
def test_a_branch_is_optimized_run_and_bound(flag, tmp_path):
    body = f"""y = If(flag) <
        then_branch = a () => (float[?, 8, 9, 10] u) {{ {FOLDABLE.replace("INPUT", "x")} }},
        else_branch = b () => (float[?, 8, 9, 10] z) {{ z = Identity(x) }}>"""
    ops = check(make(body, inputs=", bool flag"), tmp_path, flag=flag)
    assert sorted(ops) == ["Conv", "Identity", "If"]
    assert (tmp_path / "out.onnx").stat().st_size < (tmp_path / "model.onnx").stat().st_size
    bound = tmp_path / "bound.onnx"
    grapnel("optimize", tmp_path / "model.onnx", f"--bind=flag={int(flag)}", "-o", bound)
    assert ops_of(onnx.load(bound).graph) == ["Conv" if flag else "Identity"]


def test_a_loop_is_optimized_and_priced_for_one_trip(tmp_path):
    body = f"""y = Loop(count, , x) <body = b (int64 i, bool go, float[?, 8, 9, 10] h)
        => (bool on, float[?, 8, 9, 10] u) {{
            on = Identity(go) {FOLDABLE.replace("INPUT", "h")} }}>"""
    ops = check(make(body, inputs=", int64 count"), tmp_path, runs=False, count=3)
    assert sorted(ops) == ["Conv", "Identity", "Loop"]
    cost = grapnel("cost", tmp_path / "model.onnx")
    assert (cost["macs"], cost["unknown"][0]["what"]) == (9 * 10 * 8 * 72, "trip_count")


def test_a_function_runs_and_is_kept(tmp_path):
    function = """<domain: "ours", opset_import: ["": 17]> Block <slope> (a, k) => (b) {
        e = Conv(a, k) b = LeakyRelu<alpha: float = @slope>(e) }"""
    model = make("t = ours.Block<slope = 0.3>(x, w) y = ours.Block(t, w)", functions=function)
    assert check(model, tmp_path) == ["Block", "Block"]


def test_unknown_ops_and_metadata_are_kept(tmp_path):
    foldable = FOLDABLE.replace("INPUT", "b")
    body = f"a = ours.Mystery<knob = [4, 2]>(x) b = Sinh(a) {foldable} y = Relu(u)"
    model = make(body)
    model.graph.node[0].doc_string = model.graph.node[-1].doc_string = model.doc_string = "words"
    onnx.helper.set_model_props(model, {"author": "someone"})
    onnx.save(model, tmp_path / "model.onnx")
    grapnel("optimize", tmp_path / "model.onnx", "-o", tmp_path / "out.onnx")
    written = onnx.load(tmp_path / "out.onnx")
    assert ops_of(written.graph) == ["Mystery", "Sinh", "Conv", "Relu"]
    assert written.graph.node[0].attribute == model.graph.node[0].attribute
    assert {written.graph.node[0].doc_string, written.graph.node[-1].doc_string} == {"words"}
    assert (written.metadata_props, written.doc_string) == (model.metadata_props, "words")
    refusal = attempt("run", tmp_path / "model.onnx").stderr
    assert "ours.Mystery" in refusal


def test_names_with_colons_and_inner_tensors(tmp_path):
    model = make("a, b = Split<axis = 1>(x) y = Add(a, b)")
    model.graph.input[0].name = model.graph.node[0].input[0] = "x:0"
    model.graph.node[0].output[1] = model.graph.node[1].input[1] = "onnx::b:2"
    assert check(model, tmp_path) == ["Split", "Add"]
    feeds = random_feeds(model)
    assert_close(run(tmp_path / "out.onnx", feeds, ["onnx::b:2"], tmp_path), [feeds["x:0"][:, 4:]])


@pytest.fixture
def external(tmp_path):
    (tmp_path / "in").mkdir()
    path, model = tmp_path / "in/model.onnx", make(FOLDABLE.replace("INPUT", "x") + " y = Relu(u)")
    onnx.save(model, path, save_as_external_data=True, location="model.onnx.data", size_threshold=0)
    return path


def test_writing_over_a_model_with_external_data_loses_nothing(external):
    feeds, data = random_feeds(onnx.load(external)), external.with_suffix(".onnx.data")
    expected, before = compute(external, feeds), data.read_bytes()
    grapnel("optimize", external, "-o", external)
    assert_close(compute(external, feeds), expected)
    assert data.read_bytes() == before
    assert external.stat().st_size < 1024


@pytest.mark.parametrize("location", ["../outside", "sub/../../outside", "ABSOLUTE", "link"])
def test_external_data_may_not_leave_the_folder(location, external, tmp_path):
    os.rename(external.with_suffix(".onnx.data"), tmp_path / "outside")
    (external.parent / "link").symlink_to(tmp_path / "outside")
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.replace("ABSOLUTE", str(tmp_path / "outside"))
    external.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in attempt("inspect", external).stderr


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public models")
@pytest.mark.parametrize("name", ["mnist_8", "super_resolution_10", "ultraface_RFB_320"])
def test_public_models(name, tmp_path):
    model = onnx.load(models_in(SHARED / "onnx")[name])
    assert len(check(model, tmp_path)) < len(model.graph.node)


def test_nested_functions_equal_their_flat_form(tmp_path):
    """Calls share a body only where their attributes, types and constants agree."""
    header = '<domain: "ours", opset_import: ["": 17, "ours": 1]>'
    functions = f"""{header} F0 <slope> (a, k) => (b) {{
        t = Mul(a, k) b = LeakyRelu<alpha: float = @slope>(t) }}"""
    for level in range(1, 7):
        call = f"ours.F{level - 1}<slope: float = @slope>"
        functions += (
            f"{header} F{level} <slope> (a, k) => (b) {{ t = {call}(a, k) b = {call}(t, k) }}"
        )
    body = """t = ours.F6<slope = 0.99>(x, up) u = ours.F6<slope = 0.99>(t, down)
        s = ours.F6<slope = 1.01>(u, down) y = ours.F1<slope = 0.5>(s, c)"""
    model = make(body, constants="float up = {1.01}, float down = {0.98}", functions=functions)
    assert check(model, tmp_path) == ["F6", "F6", "F6", "F1"]
    assert len(grapnel("cost", tmp_path / "model.onnx", "--no-optimize")["nodes"]) == 2 * (
        3 * 64 + 2
    )
