"""A model that is stored in f16 runs in f32, but for the roundings that it can observe."""

import numpy as np
import pytest
from built_models import model, node, real
from command import assert_close, grapnel, run
from onnx import TensorProto, helper
from small_models import saved

HALF, FLOAT = {"to": TensorProto.FLOAT16}, {"to": TensorProto.FLOAT}
X = np.float16([[200, 220, 1, -300, 10.02, *[0] * 507]])
with np.errstate(over="ignore"):
    WIDE = np.float32(X) * 300
    ROUNDED = np.float16(WIDE)


def stored_in_halves(nodes, folder, **more):
    """h is 300 x in f16, which overflows twice."""
    weights = {
        "w": np.eye(512, dtype="e") * 300,
        "one": np.array(1, "e"),
        "third": np.array(1 / 3, "f"),
    }
    return saved(model([node("MatMul", "x w", "h"), *nodes], {"x": X}, **weights, **more), folder)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([node("IsInf", "h")], np.isinf(ROUNDED)),
        ([node("Cast", "h", "f", **FLOAT), node("IsInf", "f")], np.isinf(ROUNDED)),
        (
            [node("Abs", "h", "a"), node("Transpose", "a", "t"), node("IsInf", "t")],
            np.isinf(ROUNDED).T,
        ),
        ([node("Add", "h one", "a"), node("Equal", "a h")], ROUNDED + np.float16(1) == ROUNDED),
    ],
    ids=["overflow", "after a cast", "after a move", "comparison"],
)
def test_a_tested_value_is_rounded(nodes, expected, tmp_path):
    assert_close(run(stored_in_halves(nodes, tmp_path), {"x": X}, ["y"], tmp_path), [expected])


@pytest.mark.parametrize("between", [[], ["Transpose", "Transpose"], ["Relu"], ["function"]])
def test_a_cast_that_the_model_asks_for_rounds(between, tmp_path):
    casts = [node("Cast", "t", "c0", **HALF)]
    steps = [op for op in between if op != "function"]
    casts += [node(op, f"c{i}", f"c{i + 1}") for i, op in enumerate(steps)]
    casts.append(node("Cast", f"c{len(steps)}", "y", **FLOAT))
    function = helper.make_function("ours", "F", ["t"], ["y"], casts, [helper.make_opsetid("", 21)])
    nodes = [node("Abs", "h", "a"), node("Min", "a one", "m"), node("Cast", "m", "f", **FLOAT)]
    nodes += [
        node("Mul", "f third", "t"),
        *([node("ours.F", "t")] if "function" in between else casts),
    ]
    path = stored_in_halves(nodes, tmp_path, functions=[function])
    (y,) = run(path, {"x": X}, ["y"], tmp_path)
    np.testing.assert_array_equal(y, np.float32(np.float16(np.float32(X != 0) / 3)))


def test_a_softmax_in_f32_costs_no_casts(tmp_path):
    nodes = [
        node("MatMul", "x w", "v"),
        node("Reshape", "v heads", "q"),
        node("Transpose", "q", "k", perm=[0, 2, 1]),
        node("MatMul", "q k", "s"),
        node("Cast", "s", "f", **FLOAT),
        node("Softmax", "f", "p"),
        node("Cast", "p", "h", **HALF),
        node("MatMul", "h q"),
    ]
    weights = {"w": real(512, 512, dtype="e"), "heads": np.int64([16, 512, 32])}
    whole = model(nodes, {"x": real(512, 512, dtype="e")}, **weights)
    ops = [row["op"] for row in grapnel("cost", saved(whole, tmp_path))["nodes"]]
    assert ops.count("cast") == 2  # Those of the input and the output.
