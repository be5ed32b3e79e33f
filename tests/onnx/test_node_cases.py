"""ONNX's own test of each op, through `optimize` and `run`."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import ROOT, assert_close, attempt, feed_flags, fetch_flags, fetched, grapnel
from onnx import numpy_helper

CASES = sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir())
RANDOM = re.compile("bernoulli|training_dropout(?!_zero)")
# ONNX Runtime fails these, and `run` follows it; see "Where runtimes disagree" in docs/onnx.md.
DISPUTED = re.compile("test_resize_downsample_scales_(cubic|linear)_align_corners")
# Their expected zeros are 2e-7, from rounding in complex64. test_layers.py checks these in doubles.
NOISY = re.compile("test_dft_inverse(_opset19)?")
onnxruntime.set_default_logger_severity(4)


def load(path, info):
    if info.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if info.type.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def read_case(case):
    model, data = onnx.load(case / "model.onnx"), case / "test_data_set_0"
    feeds = {x.name: load(data / f"input_{i}.pb", x) for i, x in enumerate(model.graph.input)}
    expected = [load(data / f"output_{i}.pb", y) for i, y in enumerate(model.graph.output)]
    return model, feeds, expected


def assert_same(actual, expected):
    """With the tolerances of ONNX's own runner, which for half are less than one rounding."""
    if isinstance(expected, list):
        for got, want in zip(actual, expected, strict=True):
            assert_same(got, want)
    elif expected is None or expected.dtype.kind != "f":
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_array_equal(actual, expected)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-7)


def run_onnx_runtime(path, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


def as_initializers(model, feeds, path):
    """Exporters give axes and sizes as constants, where these tests feed them."""
    graph = model.graph
    for info in list(graph.input)[1:]:
        if isinstance(feeds[info.name], np.ndarray):
            graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
            graph.input.remove(info)
    model.ir_version = max(model.ir_version, 4)
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module", params=["fed", "constant"])
def outcomes(request, tmp_path_factory):
    """By what was asked, the cases that pass and the faults of those that do not."""
    folder = tmp_path_factory.mktemp("nodes")
    passed, faults = {"optimize": [], "run": []}, {"optimize": {}, "run": {}}
    for case in CASES:
        if RANDOM.search(case.name):
            continue
        model, feeds, expected = read_case(case)
        path = case / "model.onnx"
        if request.param == "constant":
            if len(feeds) < 2 or "_expanded" in case.name:
                continue
            path = as_initializers(model, feeds, folder / "constant.onnx")
        for asked, check in (("optimize", check_optimize), ("run", check_run)):
            try:
                if check(path, model, feeds, expected, folder):
                    passed[asked].append(case.name)
            except Exception as error:
                faults[asked][case.name] = " ".join(str(error).split())[:400]
    return request.param, passed, faults


def check_optimize(path, model, feeds, expected, folder):
    grapnel("optimize", path, "-o", folder / "out.onnx", "--threads=1")
    written = onnx.load(folder / "out.onnx")
    onnx.checker.check_model(written)
    assert written.opset_import == model.opset_import
    try:
        assert_same(run_onnx_runtime(path, feeds), expected)
    except Exception:
        return False
    assert_same(run_onnx_runtime(folder / "out.onnx", feeds), expected)
    return True


def check_run(path, model, feeds, expected, folder):
    if not all(isinstance(x, np.ndarray) and x.dtype.kind in "fiub" for x in feeds.values()):
        return False
    names = [output.name for output in model.graph.output]
    done = attempt(
        "run", path, *feed_flags(feeds, folder), *fetch_flags(names, folder), "--threads=1"
    )
    assert done.returncode in (0, 1), done.stderr
    if NOISY.fullmatch(model.graph.name):
        assert_close(fetched(names, folder), expected, 1e-7)
        return False
    if DISPUTED.fullmatch(model.graph.name):
        assert_same(fetched(names, folder), run_onnx_runtime(path, feeds))
        return False
    if done.returncode == 0:
        # A .npy file holds bf16 as f32.
        widened = [y.astype(np.float32) if y.dtype.name == "bfloat16" else y for y in expected]
        assert_same(fetched(names, folder), widened)
    return done.returncode == 0


@pytest.mark.parametrize("asked", ["optimize", "run"])
def test_no_case_goes_wrong(outcomes, asked):
    _, passed, faults = outcomes
    assert not faults[asked], "\n".join(f"{name}: {why}" for name, why in faults[asked].items())
    assert passed[asked]


def test_the_manual_has_the_count(outcomes):
    operands, passed, _ = outcomes
    manual = (ROOT / "docs/onnx.md").read_text()
    assert f"| {operands} | {len(passed['optimize'])} | {len(passed['run'])} |" in manual
