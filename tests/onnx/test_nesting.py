"""Loops, branches and functions within each other run, or meet a stated limit."""

import numpy as np
import pytest
from built_models import declared, graph, model, node, real
from command import assert_close, attempt, grapnel, run
from onnx import helper
from small_models import saved

FEEDS = {"x": real(1, 4), "go": np.array(True)}


def nested(kinds, grows=False):
    """The innermost level gives tanh(x @ w). If it `grows`, so does each loop's own variable."""
    nodes = [node("MatMul", "x w", "p"), node("Tanh", "p", "y0")]
    if grows:
        all_variables = " ".join(f"h{level}" for level in range(len(kinds)))
        nodes.append(node("Concat", all_variables, "all", axis=0))
        nodes += [node("ReduceMax", "all", "most"), node("Min", "y0 most", "least")]
        nodes[1].output[0], nodes[-1].input[0], nodes[-1].output[0] = "t", "t", "y0"
    functions = []
    for level, kind in enumerate(kinds[::-1]):
        inner, outer, row = (
            f"y{level}",
            f"y{level + 1}",
            declared(f"h{level}", FEEDS["x"], [None, 4]),
        )
        if kind == "If":
            other = graph([node("Neg", "x", f"n{level}")], outputs=f"n{level}")
            taken = graph(nodes, outputs=inner)
            nodes = [node("If", "go", outer, then_branch=taken, else_branch=other)]
        elif kind == "Loop":
            inputs = [declared(f"i{level}", np.array(0)), declared(f"c{level}", FEEDS["go"]), row]
            step = node("Concat", f"h{level} x" if grows else "x", f"g{level}", axis=0)
            body = graph([*nodes, step], inputs, f"c{level} g{level} {inner}")
            nodes = [node("Loop", "one _ x", f"e{level} s{level}", body=body)]
            nodes.append(node("Squeeze", f"s{level} first", outer))
        elif kind == "Scan":
            body = graph(nodes, [declared(f"h{level}", FEEDS["x"][0])], inner)
            nodes = [node("Scan", "x", f"s{level}", body=body, num_scan_inputs=1)]
            nodes.append(node("Squeeze", f"s{level} first", outer))
        else:
            names = ["x", "w", "go", "one", "first"]
            imports = [helper.make_opsetid("", 21), helper.make_opsetid("ours", 1)]
            functions.append(helper.make_function("ours", outer, names, [inner], nodes, imports))
            nodes = [node(f"ours.{outer}", " ".join(names), outer)]
    weights = {"w": np.eye(4, dtype="f"), "one": np.array(1), "first": np.array([0])}
    return model([*nodes, node("Identity", outer)], FEEDS, functions=functions, **weights)


@pytest.mark.parametrize(
    "kinds",
    [["Loop"] * 8, ["Loop"] * 30, ["Scan"] * 30, ["If"] * 30, ["Loop", "If", "call", "Scan"] * 10],
    ids=lambda kinds: f"{len(kinds)} from {kinds[0]}",
)
def test_deep_bodies_run_and_are_priced(kinds, tmp_path):
    path = saved(nested(kinds), tmp_path)
    grapnel("optimize", path, "-o", tmp_path / "out.onnx")
    grapnel("optimize", path, "-o", tmp_path / "ours", "--target=cpu")
    for source, *how in (
        (path,),
        (path, "--no-optimize"),
        (tmp_path / "out.onnx",),
        (tmp_path / "ours",),
    ):
        assert_close(run(source, FEEDS, ["y"], tmp_path, *how), [np.tanh(FEEDS["x"])])
    assert grapnel("cost", path)["macs"] == 16


@pytest.mark.parametrize("kinds", [["Loop"] * 31, ["If", "call"] * 31])
def test_deeper_ones_are_refused(kinds, tmp_path):
    done = attempt("cost", saved(nested(kinds), tmp_path))
    assert done.returncode == 1
    assert "nest past the limit of 30" in done.stderr


def test_a_file_too_deep_for_protobuf_is_not_called_damaged(tmp_path):
    whole = nested(["If"])
    inner = whole.graph
    for _ in range(40):
        inner = inner.node.add(op_type="If").attribute.add(name="then_branch").g
    inner.name = "innermost"
    done = attempt("cost", saved(whole, tmp_path))
    assert done.returncode == 1
    assert "nest past the limit of 100" in done.stderr


def test_sizes_that_multiply_with_each_loop_meet_a_limit(tmp_path):
    path = saved(nested(["Loop"] * 4, grows=True), tmp_path)
    assert_close(
        run(path, FEEDS, ["y"], tmp_path), [np.minimum(np.tanh(FEEDS["x"]), FEEDS["x"].max())]
    )
    flags = ["--feed=go=" + str(tmp_path / "x1.npy"), "--feed=x=" + str(tmp_path / "x0.npy")]
    done = attempt("run", saved(nested(["Loop"] * 25, grows=True), tmp_path), *flags)
    assert done.returncode == 1
    assert "combine past the limit" in done.stderr


@pytest.mark.parametrize("flags", [(), ("--no-optimize",)])
def test_each_call_of_a_function_draws_its_own_numbers(flags, tmp_path):
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("ours", 1)]
    functions = [
        helper.make_function("ours", name, ["x"], ["y"], [node(op, "x")], imports)
        for name, op in (("noise", "RandomUniformLike"), ("wrapped", "ours.noise"))
    ]
    callees = {"a": "noise", "b": "noise", "c": "wrapped", "d": "wrapped"}
    calls = [node(f"ours.{callee}", "x", name) for name, callee in callees.items()]
    feeds = {"x": real(8)}
    path = saved(model(calls, feeds, "a b c d", functions=functions), tmp_path)
    draws = run(path, feeds, list(callees), tmp_path, *flags)
    assert len({draw.tobytes() for draw in draws}) == len(callees)
