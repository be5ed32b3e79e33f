import json
import os
import pickle
import shutil
import signal
import threading
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from command import EXAMPLE, ROOT, assert_close, run
from command import grapnel as command

IMAGES = np.random.default_rng(0).normal(size=(2, 56, 56, 4)).astype("f")


def onnx_model(body, signature="(float[N,3] x) => (float[N,3] y)"):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{{body}}}'
    )


def test_the_command_comes_with_it(python, site):
    assert json.loads(python(site / "bin/grapnel", "cost", EXAMPLE, "--json"))["macs"] > 0


def test_a_price_is_the_command_lines(grapnel):
    expected = command(
        "cost", EXAMPLE, "--device=h100", "--precision=fp16", "--feed=image=4x56x56x4"
    )
    cost = grapnel.cost(EXAMPLE, device="h100", precision="fp16", feeds={"image": (4, 56, 56, 4)})
    assert (cost.time_us, cost.report["nodes"]) == (expected["time_us"], expected["nodes"])


def test_a_comparison_is_the_command_lines(grapnel):
    flags = ["--device=t4,a10", "--precision=fp16", "--batches=1,8", "--runtime=eager"]
    compared = grapnel.compare(EXAMPLE, ["t4", "a10"], ["fp16"], [1, 8], runtime="eager")
    assert compared["runs"] == command("compare", EXAMPLE, *flags)["runs"]
    assert not grapnel.compare(EXAMPLE, ["t4"], max_time_us=0)["runs"][0]["within_budget"]


def test_paths_bytes_and_messages_are_models(grapnel, tmp_path):
    from tensorflow.core.framework.graph_pb2 import GraphDef

    expected = run(EXAMPLE, {"image": IMAGES}, ["output"], tmp_path)
    optimized = grapnel.optimize(EXAMPLE, tmp_path / "out.pb")
    assert optimized.report["verification"]["outcome"] == "passed"
    fused, data = grapnel.optimize(optimized, target="cpu"), bytes(optimized)
    for model in (
        str(tmp_path / "out.pb"),
        optimized,
        data,
        GraphDef.FromString(data),
        bytes(fused),
    ):
        assert_close(grapnel.Session(model).run({"image": IMAGES}).values(), expected)

    message, x = onnx_model("a = Identity(x) y = Relu(a)"), IMAGES[0, 0, :, :3]
    for model in (message, message.SerializeToString(), bytes(grapnel.Model(message))):
        assert_close([grapnel.Session(model).run({"x": x})["y"]], [np.maximum(x, 0)])
        served = onnxruntime.InferenceSession(bytes(grapnel.optimize(model)))
        assert_close(served.run(None, {"x": x}), [np.maximum(x, 0)])


def test_optimizing_raises_the_opset(grapnel):
    raised = onnx.load_from_string(bytes(grapnel.optimize(onnx_model("y = Relu(x)"), opset=20)))
    assert [entry.version for entry in raised.opset_import] == [20]


def test_bytes_may_not_name_files(grapnel, tmp_path, monkeypatch):
    model = onnx_model("y = Add(x, w)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(3, "f"), "w"))
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    with pytest.raises(ValueError, match="external data"):
        grapnel.Model((tmp_path / "m.onnx").read_bytes())
    assert (
        grapnel.Session(bytes(grapnel.optimize("m.onnx"))).run({"x": [[1, 2, 3]]})["y"].sum() == 9
    )


def test_a_flag_is_fed_or_bound(grapnel):
    model = onnx_model(
        """y = If(flag) <then_branch = t () => (float[N,3] a) { a = Neg(x) },
                         else_branch = e () => (float[N,3] b) { b = Relu(x) }>""",
        "(float[N,3] x, bool flag) => (float[N,3] y)",
    )
    session, x = grapnel.Session(model), [[1, -2, 3]]
    for flag, expected in [(True, [-1, 2, -3]), (False, [1, 0, 3])] * 2:
        assert session.run({"x": x, "flag": flag})["y"].tolist() == [expected]
        assert grapnel.Session(model, bind={"flag": flag}).run({"x": x})["y"].tolist() == [expected]


def test_arrays_are_not_copied_and_results_are_the_callers(grapnel):
    session, x = grapnel.Session(onnx_model("y = Neg(x)")), np.ones((10**6, 3), "f")
    first, y = session.run({"x": 2 * x})["y"], np.empty_like(x)
    x.flags.writeable = False
    tracemalloc.start()
    assert session.run({"x": x}, out={"y": y})["y"] is y
    assert tracemalloc.get_traced_memory()[1] < x.nbytes / 10
    tracemalloc.stop()
    assert (first[-1, -1], y[-1, -1]) == (-2, -1)
    for unfit in (x, y[::-1], y.astype("d"), y[1:]):
        with pytest.raises(ValueError, match="'y'"):
            session.run({"x": x}, out={"y": unfit})


def test_another_thread_runs_during_a_run_and_cancels_it(grapnel):
    chain = " ".join(f"x{i + 1} = MatMul(x{i}, x0)" for i in range(2000))
    session = grapnel.Session(onnx_model(chain, "(float[N,N] x0) => (float[N,N] x2000)"), threads=1)
    done = threading.Event()

    def cancel_until_done():
        while not done.wait(0.05):
            session.cancel()

    threading.Thread(target=cancel_until_done).start()
    try:
        with pytest.raises(grapnel.Cancelled):
            session.run({"x0": np.eye(1024, dtype="f")})
    finally:
        done.set()


@pytest.mark.parametrize("raises", [True, False])
def test_ctrl_c_stops_a_run_if_its_handler_raises(grapnel, raises):
    body = "b (int64 i, bool c, float a) => (bool d, float z) { d = Identity(c) z = Neg(a) }"
    signature = "(int64 n, float x) => (float y)"
    session = grapnel.Session(onnx_model(f'y = Loop<body = {body}>(n, "", x)', signature))
    session.run({"n": 2, "x": 1.0})
    calls = []

    def note_and_cancel_later(*_):
        calls.append("handled")
        threading.Timer(0.3, session.cancel).start()

    handler = signal.default_int_handler if raises else note_and_cancel_later
    previous = signal.signal(signal.SIGINT, handler)
    try:
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt if raises else grapnel.Cancelled):
            session.run({"n": 2**62, "x": 1.0})
    finally:
        signal.signal(signal.SIGINT, previous)
    assert calls == ([] if raises else ["handled"])
    assert session.run({"n": 3, "x": 1.0})["y"] == -1


def test_a_state_starts_with_the_sizes_that_it_names(grapnel):
    signature = "(float[batch,4] x, float[2,batch,4] past) => (float[2,batch,4] present)"
    session = grapnel.Session(onnx_model("present = Add(x, past)", signature), state=True)
    session.run({"x": np.ones((3, 4), "f")})
    np.testing.assert_array_equal(session.state()["past"], np.ones((2, 3, 4), "f"), strict=True)


def test_errors_are_ordinary(grapnel, tmp_path):
    session = grapnel.Session(EXAMPLE)
    for error, text, call in [
        (FileNotFoundError, "missing.pb", lambda: grapnel.cost("missing.pb")),
        (ValueError, "GraphDef", lambda: grapnel.cost(b"junk")),
        (TypeError, "not int", lambda: grapnel.cost(3)),
        (TypeError, "devise", lambda: grapnel.cost(EXAMPLE, devise="t4")),
        (TypeError, "threads", lambda: grapnel.cost(EXAMPLE, threads="two")),
        (ValueError, "f64", lambda: session.run({"image": IMAGES.astype("d")})),
        (TypeError, "complex", lambda: session.run({"image": IMAGES.astype("F")})),
        (ValueError, "'image' is not fed", lambda: session.run({})),
        (
            NotImplementedError,
            "StringNormalizer",
            lambda: grapnel.Session(onnx_model("y = StringNormalizer(x)")).run({"x": [[1] * 3]}),
        ),
        (OSError, "no/out.pb", lambda: grapnel.optimize(EXAMPLE, tmp_path / "no/out.pb")),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_a_loaded_model_gets_its_report_when_that_is_read(grapnel):
    source = onnx_model("y = Tanh(x)")
    model, card = grapnel.Model(source), grapnel.Estimator("t4")
    for rows in (5, 300, 1):
        quick, full = card.cost(model, dims={"N": rows}), card.cost(source, dims={"N": rows})
        assert quick == full
        assert "report" not in vars(quick)
        assert pickle.loads(pickle.dumps(quick)).report["nodes"] == full.report["nodes"]
        assert quick.report is quick.report
        assert quick.by_module() == full.by_module()
    assert not hasattr(quick, "reports")
    with pytest.raises(ValueError, match="no input has a size named"):
        card.cost(model, dims={"M": 2})


def test_a_pickled_estimator_needs_no_file(grapnel, tmp_path):
    profile = shutil.copy(ROOT / "tests/costs/cpu.v1.json", tmp_path / "profile.json")
    estimator = grapnel.Estimator(profile)
    stored = pickle.dumps(estimator)
    profile.unlink()
    conv = {"strides": (2, 2), "padding": "same", "bias": True, "activation": "relu"}
    operands = (1, 56, 56, 64), (3, 3, 64, 64), (64,)
    assert pickle.loads(stored).op("conv", *operands, **conv) == estimator.op(
        "conv", *operands, **conv
    )
    assert pickle.loads(stored).cost(EXAMPLE) == estimator.cost(EXAMPLE)
    assert estimator.op("transpose", (2, 3), np.array([1, 0])).bytes >= 48


@pytest.mark.parametrize("order", ["grapnel, {}", "{}, grapnel"])
def test_it_imports_beside_other_frameworks(order, python):
    """With every symbol made global, as some frameworks do."""
    script = f"""
import os, sys, numpy
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
import {order.format("onnxruntime, onnx, tensorflow")}
x = numpy.ones((1, 56, 56, 4), "f")
graph = tensorflow.compat.v1.GraphDef.FromString(bytes(grapnel.optimize({str(EXAMPLE)!r})))
served = tensorflow.function(
    lambda: tensorflow.import_graph_def(graph, {{"image": x}}, ["output:0"]))
print(abs(served()[0].numpy() - grapnel.Session(graph).run({{"image": x}})["output"]).max())
"""
    assert float(python("-c", script)) < 1e-4


@pytest.mark.parametrize("flags", [[], ["--ray"]])
def test_the_scheduler_example(flags, python, tmp_path):
    script = shutil.copy(ROOT / "examples/scheduler.py", tmp_path)
    jobs = [f"{EXAMPLE}:{batch}" for batch in (1, 500, 1000, 10**6)]
    lines = python(script, *jobs, *flags, "--devices", "t4", "a100").splitlines()
    assert lines[0] == f"{jobs[-1]} fits on no device"
    assert jobs[2] in lines[2].split()
    assert sorted(word for line in lines[1:] for word in line.split() if word in jobs) == sorted(
        jobs[:-1]
    )


@pytest.mark.parametrize("external", [False, True])
def test_a_loaded_model_outlives_a_rewrite_of_its_files(external, grapnel, tmp_path):
    def save(rows, weight):
        (tmp_path / "weights").write_bytes(b"")
        model = onnx_model("y = Gather(w, x)", "(int64[N] x) => (float[N,3] y)")
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.full((rows, 3), weight, "f"), "w")
        )
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external, location="weights")

    save(2_000_000, 7)
    session, model = grapnel.Session(tmp_path / "m.onnx"), grapnel.Model(tmp_path / "m.onnx")
    save(1000, 9)
    for live in (session, grapnel.Session(model)):
        assert live.run({"x": [0, 1_999_999]})["y"].tolist() == [[7] * 3] * 2


def test_unknown_work_bounds_nothing_and_is_not_verified(grapnel):
    model = onnx_model("a = Relu(x) b = com.example.Mystery(a) y = Neg(b)")
    model.opset_import.add(domain="com.example", version=1)
    estimator = grapnel.Estimator("t4")
    assert estimator.cost(model).lower_bound
    assert not estimator.cost(EXAMPLE).lower_bound
    with pytest.raises(NotImplementedError, match="Mystery"):
        estimator.batches(model).largest(max_time_us=1e6)
    assert 0 < grapnel.optimize(model).report["verification"]["share"] < 1
    with pytest.raises(NotImplementedError, match="not all could be verified"):
        grapnel.optimize(model, require_verify=True)


def test_named_sizes_are_given_at_loading_or_later(grapnel):
    message = onnx_model("y = Neg(x)")
    assert grapnel.cost(message, dims={"N": 5}).flops == 15
    model = grapnel.Model(message, dims={"N": 7})
    assert [grapnel.cost(model, **given).flops for given in ({"dims": {"N": 2}}, {})] == [6, 21]
    with pytest.raises(ValueError, match="the names are N"):
        grapnel.cost(model, dims={"M": 1})
