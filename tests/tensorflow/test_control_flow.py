"""Loops, branches and state in GraphDefs, optimized and then run by TensorFlow."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from command import SHARED, assert_close, attempt, grapnel, run
from google.protobuf import text_format
from tensorflow.python.ops import control_flow_util

X = np.random.default_rng(0).standard_normal((2, 6, 6, 8)).astype(np.float32)


@pytest.fixture(params=["switches", "functions"], autouse=True)
def form(request, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", request.param == "functions")
    return request.param


def weights():
    random = np.random.default_rng(1)
    shapes = [(3, 3, 8, 8), 8, 8]
    return [tf.constant(random.uniform(0.02, 0.1, shape), tf.float32) for shape in shapes]


def layer(x, given=None, training=False):
    w, a, b = given or weights()
    y = tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), w, 1, "VALID")
    statistics = [] if training else [b, a]
    y = tf.nn.fused_batch_norm(y, a, b, *statistics, is_training=training)[0]
    return y * tf.nn.relu6(y + 3) / 6


def evaluate(graph_def, feeds, fetches, first=()):
    config = tf.ConfigProto(operation_timeout_in_ms=20_000)
    with tf.Graph().as_default() as graph, tf.Session(config=config) as session:
        tf.import_graph_def(graph_def, name="")
        session.run(list(first))
        names = {op.name for op in graph.get_operations()}
        return session.run(fetches, {f"{k}:0": x for k, x in feeds.items() if k in names})


def ops_of(graph_def):
    inner = [node for function in graph_def.library.function for node in function.node_def]
    return [node.op for node in (*graph_def.node, *inner)]


def check(build, folder, *flags, flag_values=(True, False), first=()):
    """Returns the ops of the optimized graph."""
    with tf.Graph().as_default() as graph:
        x, flag = tf.placeholder(tf.float32, [None, 6, 6, 8], "x"), tf.placeholder(bool, [], "flag")
        tf.identity(build(x, flag), "y")
    (folder / "in.pb").write_bytes(graph.as_graph_def().SerializeToString())
    fetches = [f"--fetch={name}" for name in ("y", *first)]
    # Through our own format, so that it is tested with these too.
    grapnel("optimize", folder / "in.pb", *fetches, "--target=cpu", "-o", folder / "ours", *flags)
    grapnel("optimize", folder / "ours", "-o", folder / "again.pb")
    grapnel("optimize", folder / "in.pb", *fetches, "-o", folder / "out.pb", *flags)
    for name in ("again.pb", "out.pb"):
        written = tf.GraphDef.FromString((folder / name).read_bytes())
        for value in flag_values:
            feeds = {"x": X, "flag": value}
            expected = evaluate(graph.as_graph_def(), feeds, ["y:0"], first)
            assert_close(evaluate(written, feeds, ["y:0"], first), expected)
    return ops_of(written)


def repeat(body, x, count=3):
    return tf.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, body(x)), (0, x))[1]


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("nesting", ["loop", "branch", "branch in loop", "loop in branch"])
def test_convolutions_inside_are_folded(nesting, outside, tmp_path):
    def build(x, flag):
        given = weights() if outside else None
        wrappers = {
            "loop": lambda inner: lambda x: repeat(inner, x),
            "branch": lambda inner: lambda x: tf.cond(flag, lambda: inner(x), lambda: -x),
        }

        def function(x):
            return layer(x, given)

        for name in nesting.split(" in "):
            function = wrappers[name](function)
        return layer(function(x))

    ops = check(build, tmp_path)
    assert ops.count("Conv2D") == 2
    assert not {"FusedBatchNormV3", "Pad"} & set(ops)


def test_a_loop_whose_shapes_change(tmp_path):
    def build(x, _):
        def body(i, y):
            return i + 1, tf.concat([y, tf.reshape(x, [-1, 6, 6, 8]) * 1 + 0], 1)[:, 1:]

        shapes = (tf.TensorShape([]), tf.TensorShape([None, None, 6, 8]))
        y = tf.while_loop(lambda i, _: i < 3, body, (0, x), shapes)[1]
        return layer(y[:, :6]) + tf.cast(tf.shape(y)[1], tf.float32)

    check(build, tmp_path, "--feed=x=2x6x6x8", "--fix-shapes")


def test_a_loop_that_returns_an_invariant_still_ends(tmp_path):
    check(lambda x, _: repeat(lambda _: tf.reshape(x, [-1, 6, 6, 8]) * 1.0, x * 2), tmp_path)


@pytest.mark.parametrize("value", [False, True])
def test_a_bound_flag_drops_its_dead_branch(value, tmp_path):
    def build(x, flag):
        given = weights()
        return tf.cond(~flag, lambda: layer(x, given), lambda: layer(x, given, training=True))

    ops = check(build, tmp_path, f"--bind=flag={str(value).lower()}", flag_values=[value])
    assert (ops.count("Conv2D"), ops.count("FusedBatchNormV3")) == (1, value)
    assert not {"Switch", "Merge", "StatelessIf", "If"} & set(ops)
    original = tf.GraphDef.FromString((tmp_path / "in.pb").read_bytes())
    feeds = {"x": X, "flag": np.array(value)}
    assert_close(
        run(tmp_path / "in.pb", feeds, ["y"], tmp_path), evaluate(original, feeds, ["y:0"])
    )


@pytest.mark.parametrize("flags", [[], ["--bind=flag=true"]])
def test_effects_keep_their_order(flags, tmp_path):
    def build(x, flag):
        count = tf.get_variable("count", initializer=1.0, use_resource=True)
        tf.group(count.initializer, name="init")

        def counted(x):
            with tf.control_dependencies([count.assign(count * 2 + 1)]):
                return layer(x) * count.read_value()

        y = tf.cond(flag, lambda: counted(x), lambda: x)
        with tf.control_dependencies([y]):
            noise = tf.random.normal([], seed=1) - tf.random.normal([], seed=2)
            return y + count.read_value() + noise

    values = [True] if flags else [True, False]
    ops = check(build, tmp_path, *flags, flag_values=values, first=["init"])
    assert ops.count("RandomStandardNormal") == 2


def test_a_price_says_what_it_cannot_know(tmp_path):
    def build(x, _):
        return tf.math.bessel_i0e(repeat(lambda y: tf.math.bessel_i1e(layer(y)), x))

    check(build, tmp_path)
    cost = grapnel("cost", tmp_path / "in.pb")
    assert cost["macs"] == 3 * 6 * 6 * 8 * 3 * 3 * 8
    assert cost["unknown"]
    refusal = attempt("run", tmp_path / "in.pb").stderr
    assert all(op in refusal for op in ("BesselI0e", "BesselI1e"))


def load(path):
    if path.suffix == ".meta":
        return tf.MetaGraphDef.FromString(path.read_bytes()).graph_def
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_text(), tf.GraphDef())
    return tf.GraphDef.FromString(path.read_bytes())


INVALID = ("function_error", "while_loop_var_handle_op")
PUBLIC = [
    path
    for pattern in ("*.*", "control_flow/*")
    for path in sorted((SHARED / "tf_graphs").glob(pattern))
    if path.stem not in INVALID
]
IMAGE = np.random.default_rng(0).uniform(0, 255, (96, 96, 3)).astype(np.float32)
FEEDS = {
    "lenet_frozen": {"input": IMAGE[:28, :28, 0].reshape(1, 784) / 255},
    "lstm": {"X": IMAGE[:28, :28, 0].reshape(1, 784) / 255, "keep_prob": np.float32(1)},
    "mtcnn": {
        "input": IMAGE,
        "min_size": np.float32(20),
        "thresholds": np.float32([0.01, 0.001, 0.0001]),
        "factor": np.float32(0.7),
    },
}


@pytest.mark.parametrize("path", PUBLIC, ids=lambda path: path.name)
@pytest.mark.parametrize("form", ["switches"], indirect=True)  # A file has its own.
def test_public_graphs(path, form, tmp_path):
    feeds = FEEDS.get(path.stem, {})
    shapes = {name: list(np.shape(value)) for name, value in feeds.items()}
    interface = grapnel("inspect", path)
    for given in interface["inputs"]:
        shapes.setdefault(given["name"], [size or 4 for size in given["shape"] or []])
    flags = [f"--feed={k}={'x'.join(map(str, v)) or 'scalar'}" for k, v in shapes.items()]
    assert grapnel("cost", path, *flags)["time_us"] >= 0
    output = tmp_path / ("out.meta" if path.suffix == ".meta" else "out.pb")
    grapnel("optimize", path, "-o", output, "--no-verify")
    with tf.Graph().as_default():
        if path.suffix == ".meta":
            tf.train.import_meta_graph(str(output))
        else:
            tf.import_graph_def(load(output), name="")
    is_repeatable = not {"RandomUniform", "QueueDequeueV2"} & set(ops_of(load(path)))
    if not feeds and not (is_repeatable and path.parent.name == "control_flow"):
        return
    for output_name in (entry["name"] for entry in interface["outputs"]):
        fetch = [output_name if ":" in output_name else f"{output_name}:0"]
        try:
            expected = evaluate(load(path), feeds, fetch)
        except (tf.errors.OpError, KeyError, ValueError):
            assert not feeds
            continue
        assert_close(evaluate(load(output), feeds, fetch), expected)
