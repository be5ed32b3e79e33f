"""Raising a model's opset keeps its results, and an opset that is too new is not guessed at."""

import numpy as np
import onnx
import pytest
from built_models import graph, model, node, real
from command import assert_close, attempt, grapnel, run
from onnx import helper
from small_models import compute, saved

IMAGE = real(2, 4, 6, 6)
TWICE, MIXED = np.float32([1, 1, 2, 1.5]), np.float32([1, 1, 0.7, 1.7])
STATISTICS = {name: np.abs(real(4, 6, 6)) for name in "abcd"}
FOR_TENSORFLOW = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
BOXES = {"boxes": np.float32([[0, 0, 4, 4], [1, 2, 5, 5]]), "images": np.int64([0, 1])}
UPDATES = {"at": np.int64([[[[1, 4]]]]), "new": real(1, 1, 1, 2)}
# The opset, the node, and its weights.
OLDER_FORMS = [
    (7, node("Upsample", "x", scales=TWICE.tolist()), {}),
    (7, node("Upsample", "x", scales=TWICE.tolist(), mode="linear"), {}),
    (9, node("Upsample", "x s"), {"s": TWICE}),
    (10, node("Resize", "x s"), {"s": MIXED}),
    (10, node("Resize", "x s"), {"s": np.float32([1, 1, 0.7, 0.6])}),
    (10, node("Resize", "x s", mode="linear"), {"s": MIXED}),
    (11, node("Resize", "x e s", **FOR_TENSORFLOW), {"e": real(0), "s": TWICE}),
    (11, node("Resize", "x e e s"), {"e": real(0), "s": np.int64([2, 4, 9, 4])}),
    (9, node("Slice", "x", starts=[1, -4], ends=[3, 99], axes=[1, 3]), {}),
    (9, node("Slice", "x", starts=[1], ends=[2]), {}),
    (9, node("DynamicSlice", "x s e"), {"s": np.int64([0, 1]), "e": np.int64([1, 3])}),
    (9, node("TopK", "x", "y at", k=2, axis=1), {}),
    (9, node("Scatter", "x at new", axis=3), UPDATES),
    (7, node("Clip", "x", max=0.5), {}),
    (7, node("Clip", "x", min=0.0), {}),
    (7, node("Pad", "x", pads=[0, 0, 1, -1, 0, 0, 2, 0], value=3.0), {}),
    (7, node("Pad", "x", pads=[0, 0, 1, 1, 0, 0, 2, 0], mode="edge"), {}),
    (7, node("BatchNormalization", "x a b c d", spatial=0), STATISTICS),
    (7, node("MeanVarianceNormalization", "x", across_channels=1), {}),
    (7, node("ImageScaler", "x", scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]), {}),
    (7, node("Affine", "x", alpha=2.0, beta=3.0), {}),
    (7, node("ScaledTanh", "x", alpha=2.0, beta=3.0), {}),
    (7, node("ParametricSoftplus", "x", alpha=2.0, beta=3.0), {}),
    (7, node("Crop", "x", border=[1, 2, 0, 1]), {}),
    (7, node("Crop", "x", border=[1, 2, 0, 0], scale=[3, 2]), {}),
    (7, node("Softmax", "x"), {}),
    (11, node("LogSoftmax", "x", axis=-2), {}),
    (11, node("Hardmax", "x", axis=2), {}),
    (11, node("Hardmax", "x", axis=3), {}),
    (11, node("Unsqueeze", "x", axes=[0, 3]), {}),
    (11, node("Split", "x", "y z", axis=1), {}),
    (11, node("ReduceL2", "x", axes=[1]), {}),
    (11, node("ReduceLogSumExp", "x"), {}),
    (10, node("RoiAlign", "x boxes images", output_height=2), BOXES),
    (16, node("GridSample", "x at", mode="bicubic"), {"at": real(2, 3, 3, 2, scale=0.5)}),
    (16, node("GridSample", "x at"), {"at": real(2, 3, 3, 2, scale=0.5)}),
    (18, node("GroupNormalization", "x a b", num_groups=2), {"a": real(2), "b": real(2)}),
]


def raised(path, opset):
    """What is written must be of that opset, and valid in it."""
    output = path.with_name(f"{opset}.onnx")
    grapnel("optimize", path, "-o", output, f"--opset={opset}")
    written = onnx.load(output)
    assert written.opset_import[0].version == opset
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = written.ir_version, {"": opset}
    for call in written.graph.node:
        if not any(attribute.HasField("g") for attribute in call.attribute):
            onnx.checker.check_node(call, context)
    return output


@pytest.mark.parametrize(
    ("given", "call", "weights"), OLDER_FORMS, ids=[call.op_type for _, call, _ in OLDER_FORMS]
)
def test_an_older_form_keeps_its_results(given, call, weights, tmp_path):
    feeds, sizes = {"x": IMAGE}, {"x": ["n", 4, "h", "w"]}
    path = saved(model([call], feeds, " ".join(call.output), given, sizes, **weights), tmp_path)
    expected = compute(path, feeds)
    newest = 21 if call.op_type == "RoiAlign" else 25  # ONNX Runtime lacks its later form.
    for opset in [opset for opset in (9, 10, 11, newest) if opset > given]:
        assert_close(compute(raised(path, opset), feeds), expected)


@pytest.mark.parametrize(
    ("given", "call", "feeds"),
    [
        (10, node("Resize", "x s"), {"x": IMAGE, "s": MIXED}),
        (17, node("DFT", "x"), {"x": real(2, 4, 6, 1)}),
        (17, node("DFT", "x n", axis=2), {"x": real(2, 4, 6, 2), "n": np.array(8)}),
        (23, node("Attention", "x x x m"), {"x": IMAGE, "m": real(6, 1)}),
    ],
)
def test_so_does_one_with_other_feeds(given, call, feeds, tmp_path):
    path = saved(model([call], feeds, opset=given), tmp_path)
    assert_close(compute(raised(path, 24), feeds), run(path, feeds, ["y"], tmp_path))


def test_forms_in_branches_and_functions_are_raised(tmp_path):
    sliced = [node("Slice", "x", "s", starts=[1], ends=[3], axes=[1]), node("Softmax", "s", "t")]
    function = helper.make_function("ours", "F", ["x"], ["t"], sliced, [helper.make_opsetid("", 9)])
    branches = {"then_branch": graph(sliced, outputs="t")}
    branches["else_branch"] = graph([node("ours.F", "n", "e")], outputs="e")
    nodes = [node("Neg", "x", "n"), node("If", "go", **branches)]
    all_feeds = [{"x": IMAGE, "go": np.array(flag)} for flag in (False, True)]
    path = saved(model(nodes, all_feeds[0], opset=9, functions=[function]), tmp_path)
    output = raised(path, 21)
    for feeds in all_feeds:
        assert_close(compute(output, feeds), run(path, feeds, ["y"], tmp_path))


@pytest.mark.parametrize(
    ("given", "call", "cause"),
    [
        (6, node("Add", "x x", broadcast=1), "only those from 7"),
        (7, node("GRUUnit", "x"), "no way to say this op"),
        (11, node("Resize", "x e s", coordinate_transformation_mode="tf_half_pixel_for_nn"), "_nn"),
    ],
)
def test_a_form_without_a_successor_is_refused(given, call, cause, tmp_path):
    path = saved(model([call], {"x": IMAGE}, opset=given, e=real(0), s=TWICE), tmp_path)
    done = attempt("optimize", path, "-o", tmp_path / "out.onnx", "--opset=13")
    assert done.returncode == 1
    assert cause in done.stderr
    assert not (tmp_path / "out.onnx").exists()


def test_ops_of_an_opset_past_the_newest_known_stay_as_they_are(tmp_path):
    nodes = [node("HammingWindow", "n", "h"), node("Gemm", "x w", "g"), node("Mul", "g h")]
    feeds = {"x": real(2, 3, 4)}
    path = saved(model(nodes, feeds, opset=29, n=np.array(5), w=real(4, 5)), tmp_path)
    grapnel("optimize", path, "-o", tmp_path / "out.onnx")
    written = onnx.load(tmp_path / "out.onnx")
    assert sorted(call.op_type for call in written.graph.node) == ["Gemm", "HammingWindow", "Mul"]
    np.save(tmp_path / "x.npy", feeds["x"])
    done = attempt("run", path, f"--feed=x={tmp_path}/x.npy")
    assert done.returncode == 1
    assert "its opset is past 28" in done.stderr
