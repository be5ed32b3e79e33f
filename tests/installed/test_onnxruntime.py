"""The execution provider, from the wheel. Each test also says which nodes Grapnel ran."""

import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from built_models import declared, graph, model, node, real
from command import assert_close
from test_node_cases import CASES, RANDOM, assert_same, read_case

RELEASE = int(onnxruntime.__version__.split(".")[1])
# With this many channels, a convolution pays for a cut at any host's prices.
IMAGE = {"x": real(1, 128, 24, 24)}
ANY_IMAGE = {"x": ["batch", 128, "height", "width"]}
FILTERS = {name: real(128, 128, 3, 3, scale=0.03) for name in ("u", "v")}


@pytest.fixture(scope="module")
def provider(grapnel):
    import grapnel.onnxruntime

    return grapnel.onnxruntime


def conv(inputs, output):
    return node("Conv", inputs, output, pads=[1] * 4)


def unsupported(x, y):
    """ONNX Runtime has it, and Grapnel does not."""
    return node("ai.onnx.ml.Scaler", x, y, offset=[0.5], scale=[2.0])


def serialized(nodes, feeds, **options):
    built = model(nodes, feeds, **options)
    built.opset_import.add(domain="ai.onnx.ml", version=3)
    return built.SerializeToString()


def two_convolutions():
    nodes = [conv("x u", "a"), node("Relu", "a", "b"), conv("b v", "y")]
    return serialized(nodes, IMAGE, sizes=ANY_IMAGE, **FILTERS)


def with_threads(count):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = count
    return options


def stock(file):
    return onnxruntime.InferenceSession(file, with_threads(1), ["CPUExecutionProvider"])


def checked(provider, file, *all_feeds, **options):
    """A session that has given ONNX Runtime's own results for each of the feeds."""
    session, peer = provider.InferenceSession(file, **options), stock(file)
    for feeds in all_feeds:
        assert_close(session.run(None, feeds), peer.run(None, feeds))
    return session


def parts_of(session):
    """As in ["Conv Relu", "Add Conv"], with each part's ops in alphabetical order."""
    count = len({taken.part for taken in session.taken})
    return [" ".join(sorted(x.op for x in session.taken if x.part == i)) for i in range(count)]


def reasons_of(session):
    return {left.node: left.reason for left in session.left}


def test_onnx_runtimes_own_profile_shows_one_node_of_grapnels(provider, tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = checked(provider, two_convolutions(), IMAGE, sess_options=options)
    events = json.loads(Path(session.end_profiling()).read_text())
    ran = [x["args"]["provider"] for x in events if "provider" in x.get("args", {})]
    assert ran == [provider.get_ep_name()]
    assert parts_of(session) == ["Conv Conv Relu"] and not session.left


def test_it_is_registered_as_other_providers_are(python, tmp_path):
    (tmp_path / "model.onnx").write_bytes(two_convolutions())
    program = """
import grapnel.onnxruntime as ep, numpy as np, onnxruntime as ort
ort.register_execution_provider_library("any name", ep.get_library_path())
options = ort.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
options.add_provider_for_devices([x for x in ort.get_ep_devices() if x.ep_name == ep.get_ep_name()], {})
session = ort.InferenceSession("model.onnx", options)
print(session.get_providers()[0], session.run(None, {"x": np.ones((1, 128, 4, 4), "f")})[0].shape)
del session, options
ort.unregister_execution_provider_library("any name")
"""  # noqa: E501
    assert python("-c", program) == "GrapnelExecutionProvider (1, 128, 4, 4)\n"


def test_one_set_of_options_serves_several_sessions(provider, capfd):
    options = with_threads(2)
    for _ in range(2):
        assert checked(provider, two_convolutions(), IMAGE, sess_options=options).taken
    assert capfd.readouterr().err == ""


def test_any_sizes(provider):
    shapes = [(1, 9, 9), (3, 5, 30), (0, 4, 4), (2, 1, 1), (1, 33, 7), (5, 6, 6), (1, 9, 9)]
    feeds = [{"x": real(batch, 128, *sizes)} for batch, *sizes in shapes]
    assert not checked(provider, two_convolutions(), *feeds).left


def test_one_plan_serves_a_decoders_steps_even_when_two_texts_take_turns(provider, capfd):
    def step(length, batch=1):
        return {"x": real(batch, 1, 8), "past": real(batch, length, 8), "mask": real(length + 1)}

    nodes = [
        node("Concat", "past x", "present", axis=1),
        node("Transpose", "present", "keys", perm=[0, 2, 1]),
        node("MatMul", "x keys", "a"),
        node("Add", "a mask", "b"),
        node("Softmax", "b", "c"),
        node("MatMul", "c present"),
    ]
    sizes = {"x": ["batch", 1, 8], "past": ["batch", "length", 8], "mask": ["total"]}
    file = serialized(nodes, step(1), outputs="y present", sizes=sizes)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 1
    steps = [*map(step, (5, 6, 7, 20, 8, 21, 1, 2, 0)), step(9, batch=2), step(9)]
    steps.append(step(9) | {"mask": real(1)})
    assert not checked(provider, file, *steps, sess_options=options).left
    # For the first step, for all that are like it, and for the four with other zeros and ones.
    assert capfd.readouterr().err.count("planned") == 6


def test_inputs_may_differ_in_a_size_that_they_name_alike(provider):
    feeds = {"a": real(1, 3), "b": real(4, 3)}
    file = serialized([node("Add", "a b")], feeds, sizes={"a": ["n", 3], "b": ["n", 3]})
    assert parts_of(checked(provider, file, feeds)) == ["Add"]


def test_sizes_that_depend_on_data(provider):
    nodes = [node("Relu", "x", "a"), node("NonZero", "a", "b"), node("Neg", "b")]
    feeds = [{"x": real(5, 7)}, {"x": real(5, 7)}, {"x": -np.ones((5, 7), "f")}]
    session = checked(provider, serialized(nodes, feeds[0]), *feeds, claim="supported")
    assert parts_of(session) == ["Neg NonZero Relu"]


def test_an_initializer_that_may_be_fed(provider):
    x, w = real(4, 8), real(8, 8)
    file = serialized([node("MatMul", "x w")], {"x": x, "w": w}, w=w)
    # The default must come back after a run that replaced it, even in its last number alone.
    nearly = w.copy()
    nearly[-1, -1] += 1
    runs = [{"x": x}, {"x": x, "w": real(8, 8)}, {"x": x}, {"x": x, "w": nearly}]
    assert parts_of(checked(provider, file, *runs)) == ["MatMul"]


def test_it_takes_the_parts_around_an_op_that_it_lacks(provider):
    nodes = [conv("x u", "a"), unsupported("a", "b"), conv("b v", "c"), node("Add", "a c")]
    file = serialized(nodes, IMAGE, sizes=ANY_IMAGE, **FILTERS)
    session = checked(provider, file, IMAGE, {"x": real(2, 128, 5, 9)})
    assert parts_of(session) == ["Conv", "Add Conv"]
    assert reasons_of(session) == {"b": "there is no kernel for ai.onnx.ml.Scaler"}


def test_it_takes_what_follows_an_op_whose_rank_nobody_knows(provider):
    nodes = [node("MatMul", "x w", "a"), unsupported("a", "b"), node("MatMul", "b w", "c")]
    feeds = {"x": real(2, 64, 256)}
    file = serialized([*nodes, node("Softmax", "c")], feeds, w=real(256, 256, scale=0.03))
    assert parts_of(checked(provider, file, feeds)) == ["MatMul", "MatMul Softmax"]


def test_a_part_must_pay_for_its_edges(provider):
    nodes = [conv("x u", "a"), unsupported("a", "b"), node("Neg", "b", "c"), unsupported("c", "y")]
    file = serialized(nodes, IMAGE, u=FILTERS["u"])
    session = checked(provider, file, IMAGE)
    assert parts_of(session) == ["Conv"]
    assert re.fullmatch("its part would save .* and its edges cost .*", reasons_of(session)["c"])
    assert parts_of(checked(provider, file, IMAGE, claim="supported")) == ["Conv", "Neg"]


def test_it_leaves_a_node_for_which_it_has_only_a_slow_kernel(provider):
    nodes = [conv("x u", "a"), node("Cast", "a", "b", to=11), node("MatMul", "b w")]
    file = serialized(nodes, IMAGE, u=FILTERS["u"], w=real(24, 512, dtype=np.float64))
    session = checked(provider, file, IMAGE)
    assert parts_of(session) == ["Cast Conv"] and "slow kernel" in reasons_of(session)["y"]
    assert not checked(provider, file, IMAGE, claim="supported").left


def test_random_numbers_stay_onnx_runtimes(provider):
    nodes = [conv("x u", "a"), node("RandomNormalLike", "x", "b", seed=3.0), node("Add", "a b")]
    session = checked(provider, serialized(nodes, IMAGE, u=FILTERS["u"]), IMAGE)
    assert parts_of(session) == ["Add Conv"] and "random" in reasons_of(session)["b"]


def test_a_form_on_which_runtimes_disagree_stays_onnx_runtimes(provider):
    window = {"kernel_shape": [3, 3], "dilations": [2, 2], "auto_pad": "SAME_UPPER"}
    nodes = [conv("x u", "a"), node("MaxPool", "a", **window)]
    session = checked(provider, serialized(nodes, IMAGE, u=FILTERS["u"]), IMAGE)
    assert parts_of(session) == ["Conv"] and "runtimes disagree" in reasons_of(session)["y"]


def test_a_sequence_stays_on_one_side(provider):
    nodes = [conv("x u", "y"), node("SequenceConstruct", "y y", "both")]
    file = serialized(nodes, IMAGE, outputs="y both", u=FILTERS["u"])
    session = checked(provider, file, IMAGE)
    assert parts_of(session) == ["Conv"] and "cannot pass" in reasons_of(session)["both"]


def branching(*first_side):
    """Both sides read a tensor and weights from outside."""
    sides = {
        "then_branch": graph(first_side, outputs="p"),
        "else_branch": graph([conv("a v", "q")], outputs="q"),
    }
    nodes = [conv("x u", "a"), node("If", "flag", **sides)]
    feeds = [IMAGE | {"flag": np.array(flag)} for flag in (True, False, True)]
    return serialized(nodes, feeds[0], **FILTERS), *feeds


def test_an_if_is_taken_whole(provider):
    assert parts_of(checked(provider, *branching(conv("a u", "p")))) == ["Conv If"]


def test_an_if_with_an_op_that_it_lacks(provider):
    session = checked(provider, *branching(conv("a u", "b"), unsupported("b", "p")))
    # Later releases let it take parts within the sides too.
    assert parts_of(session) == ["Conv"] * (3 if RELEASE >= 28 else 1)
    assert "y" in reasons_of(session) and "Scaler" in str(reasons_of(session))


def loop_of(size, *step):
    """Its body also reads the input "bias" and the weights "w" from outside."""
    feeds = {"x": real(size, size), "bias": real(size), "trips": np.array(3)}
    carried = {"i": np.array(0), "go": np.array(True), "h": feeds["x"]}
    inputs = [declared(*pair) for pair in carried.items()]
    body = graph([*step, node("Identity", "go", "again")], inputs, "again next")
    nodes = [node("Add", "x bias", "start"), node("Loop", "trips _ start", body=body)]
    return serialized(nodes, feeds, w=real(size, size, scale=size**-0.5)), feeds


STEP = [node("MatMul", "h w", "a"), node("Add", "a bias", "b"), node("Tanh", "b", "next")]


def test_a_loop_is_taken_whole(provider):
    file, feeds = loop_of(32, *STEP)
    session = checked(provider, file, *(feeds | {"trips": np.array(n)} for n in (3, 0, 7)))
    assert parts_of(session) == ["Add Loop"]


def test_a_tensor_that_only_a_body_reads(provider):
    side = graph([conv("x u", "p")], outputs="p"), graph([node("Neg", "x", "q")], outputs="q")
    nodes = [node("If", "flag", then_branch=side[0], else_branch=side[1])]
    feeds = [IMAGE | {"flag": np.array(flag)} for flag in (True, False)]
    session = checked(provider, serialized(nodes, feeds[0], u=FILTERS["u"]), *feeds)
    assert parts_of(session) == ["If"] if RELEASE >= 28 else "1.28" in reasons_of(session)["y"]


def test_concurrent_runs(provider):
    file = two_convolutions()
    session, peer = provider.InferenceSession(file, with_threads(2)), stock(file)
    feeds = [{"x": real(1 + i % 3, 128, 12, 12)} for i in range(48)]
    with ThreadPoolExecutor(6) as pool:
        for given, results in zip(feeds, pool.map(session.run, [None] * 48, feeds), strict=True):
            assert_close(results, peer.run(None, given))
    assert not session.left


@pytest.mark.parametrize("in_place", [False, True])
def test_io_binding(provider, in_place):
    nodes = [node("Transpose", "x", "y"), node("Neg", "x", "z")]
    x = real(64, 64)
    session = provider.InferenceSession(serialized(nodes, {"x": x}, outputs="y z"))
    fed = x.copy()
    y, binding = fed if in_place else np.zeros_like(x), session.io_binding()
    binding.bind_input("x", "cpu", 0, x.dtype, x.shape, fed.ctypes.data)
    binding.bind_output("y", "cpu", 0, x.dtype, x.shape, y.ctypes.data)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert_close([y, binding.copy_outputs_to_cpu()[1]], [x.T, -x], 0)
    assert parts_of(session) == ["Neg Transpose"]


def test_external_data_may_go_once_the_session_is_made(provider, tmp_path):
    file, path = two_convolutions(), tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(file), path, save_as_external_data=True, location="weights")
    session = provider.InferenceSession(path)
    (tmp_path / "weights").write_bytes(b"")
    assert_close(session.run(None, IMAGE), stock(file).run(None, IMAGE))
    assert not session.left


def test_cancelling_stops_a_run_within_a_part(provider):
    file, feeds = loop_of(64, *STEP)
    session, options = provider.InferenceSession(file), onnxruntime.RunOptions()
    threading.Timer(0.2, setattr, [options, "terminate", True]).start()
    # Left to itself, it would end after some seconds, and not with Grapnel's error.
    with pytest.raises(Exception, match=r"Grapnel: .*cancelled"):
        session.run(None, feeds | {"trips": np.array(10**6)}, options)
    assert_close(session.run(None, feeds), stock(file).run(None, feeds))


def test_an_error_names_its_node_and_the_session_goes_on(provider):
    feeds = {"x": real(4, 3), "rows": np.array([1, 2])}
    file = serialized([node("Gather", "x rows", "picked")], feeds, outputs="picked")
    session = checked(provider, file, feeds)
    with pytest.raises(Exception, match=r"Grapnel: .*picked"):
        session.run(None, feeds | {"rows": np.array([1, 9])})
    assert_close(session.run(None, feeds), [feeds["x"][1:3]])


@pytest.mark.parametrize("is_external", [False, True])
def test_weights_are_held_once_and_no_threads_are_added(python, tmp_path, is_external):
    weights = {f"w{i}": np.full((2048, 2048), 1e-4 * (i + 1), "f") for i in range(4)}
    nodes = [node("MatMul", f"h{i} w{i}", f"h{i + 1}") for i in range(4)]
    built = model(nodes, {"h0": real(1, 2048)}, "h4", sizes={"h0": ["rows", 2048]}, **weights)
    onnx.save(built, tmp_path / "model.onnx", save_as_external_data=is_external)
    program = """
import re, grapnel.onnxruntime as ep, numpy as np, onnxruntime as ort
def status(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
ep.register()
options, before = ort.SessionOptions(), status("VmRSS")
options.intra_op_num_threads = 2
session = ep.InferenceSession("model.onnx", options)
threads = status("Threads")
for rows in (1, 16):
    session.run(None, {"h0": np.ones((rows, 2048), "f")})
print(len(session.taken), status("Threads") - threads, (status("VmRSS") - before) << 10)
"""
    taken, added_threads, added_bytes = map(int, python("-c", program).split())
    assert (taken, added_threads) == (4, 0)
    # The libraries' own pages add about a third.
    assert added_bytes < 1.7 * sum(w.nbytes for w in weights.values())


def test_onnx_runtimes_own_threads_share_its_work(provider):
    def seconds_of_other_threads():
        return time.process_time() - time.thread_time()

    options, feeds = with_threads(2), {"x": real(512, 512)}
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    file = serialized([node("MatMul", "x w")], feeds, w=real(512, 512))
    session = provider.InferenceSession(file, options)
    # On a busy machine they may miss some runs.
    wanted, deadline = seconds_of_other_threads() + 0.3, time.thread_time() + 10
    while seconds_of_other_threads() < wanted:
        assert time.thread_time() < deadline
        session.run(None, feeds)
    assert parts_of(session) == ["MatMul"]


def test_the_log_tells_what_is_left_and_planned(provider, capfd):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 1
    file = serialized([conv("x u", "a"), unsupported("a", "y")], IMAGE, u=FILTERS["u"])
    checked(provider, file, IMAGE, sess_options=options)
    log = capfd.readouterr().err
    assert "leaves node 'y' (Scaler): there is no kernel" in log
    assert re.search(r"planned .* for 'x'=\[1,128,24,24\]", log)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precison": "bf16"}, "precison=bf16 is not one of"),
        ({"precision": "fp33"}, "'fp33' is not one of"),
        ({"precision": "fp16"}, "fp16 needs a GPU"),
        ({"threads": "two"}, "is not a number"),
        ({"threads": -1}, "threads must be from"),
        ({"claim": "all"}, "is not priced or supported"),
        ({"profile": "missing.json"}, "missing.json"),
        ({"report": "/no/such/folder/report.json"}, "cannot write the report"),
    ],
)
def test_a_wrong_option_is_an_error_and_no_fallback(provider, options, message):
    with pytest.raises(Exception, match=f"Grapnel: .*{message}"):
        provider.InferenceSession(two_convolutions(), **options)


def test_bf16_where_the_processor_has_it(provider):
    file = serialized([node("MatMul", "x w")], IMAGE, w=real(24, 24, scale=0.2))
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        with pytest.raises(Exception, match="AVX512-BF16"):
            provider.InferenceSession(file, precision="bf16")
        return
    results = provider.InferenceSession(file, precision="bf16").run(None, IMAGE)
    exact = stock(file).run(None, IMAGE)
    assert 1e-4 < np.abs(results[0] - exact[0]).max() < 0.1


def test_a_profile_is_used_only_on_its_own_processor(provider, grapnel, tmp_path, capfd):
    path = tmp_path / "profile.json"
    grapnel.calibrate(output=path, seconds=1, threads=1)

    assert checked(provider, two_convolutions(), IMAGE, profile=path, threads=1).taken
    assert "is not used" not in capfd.readouterr().err
    profile = json.loads(path.read_text())
    profile["cpu"]["model"] = "Another"
    path.write_text(json.dumps(profile))
    options = with_threads(1)
    options.log_severity_level = 2
    assert checked(provider, two_convolutions(), IMAGE, sess_options=options, profile=path).taken
    assert "is not used: it was measured on Another" in capfd.readouterr().err


def test_onnxs_node_tests_pass_wherever_onnx_runtime_passes(provider):
    passed, whole, partly, faults = 0, 0, 0, {}
    for case in CASES:
        if RANDOM.search(case.name):
            continue
        _, feeds, expected = read_case(case)
        try:
            assert_same(stock(case / "model.onnx").run(None, feeds), expected)
        except Exception:
            continue
        passed += 1
        try:
            session = provider.InferenceSession(case / "model.onnx", with_threads(1))
            assert_same(session.run(None, feeds), expected)
        except Exception as error:
            faults[case.name] = " ".join(str(error).split())[:300]
            continue
        whole += bool(session.taken) and not session.left
        partly += bool(session.taken) and bool(session.left)
    print(f"{passed} pass in ONNX Runtime; Grapnel ran {whole} whole and {partly} in part")
    assert not faults, "\n".join(f"{name}: {why}" for name, why in faults.items())
    assert whole > 0.7 * passed
