"""Recurrent layers, loops and the ops that are spelled out to run, against TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from command import assert_close, grapnel, run
from tensorflow.python.ops import control_flow_util

X = np.random.default_rng(0).standard_normal((2, 7, 5)).astype(np.float32)
W = np.random.default_rng(1).normal(0, 0.3, (5 + 6, 4 * 6)).astype(np.float32)


def exported(layer, folder):
    """The SavedModel's path, its output's name, and what Keras gives."""
    keras.utils.set_random_seed(0)
    x = keras.Input((7, 5), name="x")
    model = keras.Model(x, layer(x))
    model.set_weights(
        [w + 0.1 * np.cos(np.arange(w.size)).reshape(w.shape) for w in model.get_weights()]
    )
    model.export(folder / "model", verbose=False)
    return folder / "model", "output_0", model(X).numpy()


def check(path, output, expected, folder):
    """Returns its price."""
    for flags in ([], ["--no-optimize"]):
        assert_close(run(path, {"x": X}, [output], folder, *flags), [expected])
    grapnel(
        "optimize",
        path,
        "--fetch",
        output,
        "--target=cpu",
        "-o",
        folder / "ours",
        "--require-verify",
    )
    assert_close(run(folder / "ours", {"x": X}, [output], folder), [expected])
    return grapnel("cost", path, "--fetch", output, "--feed=x=2x7x5")


def ops_of(cost):
    return [node["op"] for node in cost["nodes"]]


@pytest.mark.parametrize(
    ("layer", "gates"),
    [
        (lambda x: keras.layers.LSTM(6)(x), 4),
        (lambda x: keras.layers.Bidirectional(keras.layers.LSTM(6, return_sequences=True))(x), 8),
        (lambda x: keras.layers.GRU(6, return_sequences=True)(x), 3),
        (lambda x: keras.layers.GRU(6, reset_after=False)(x), 3),
        (lambda x: keras.layers.SimpleRNN(6)(x), 1),
    ],
)
def test_keras_layers_become_one_op(layer, gates, tmp_path):
    cost = check(*exported(layer, tmp_path), tmp_path)
    assert (cost["macs"], cost["unknown"]) == (2 * 7 * gates * 6 * (5 + 6), [])
    assert "recurrent" in ops_of(cost)
    assert "While" not in ops_of(cost)


def test_a_cell_of_another_form_runs_as_a_loop(tmp_path):
    cost = check(*exported(keras.layers.LSTM(6, activation="softsign"), tmp_path), tmp_path)
    assert (cost["macs"], cost["unknown"]) == (2 * 7 * 4 * 6 * (5 + 6), [])


def test_keras_attention(tmp_path):
    layer = keras.layers.MultiHeadAttention(3, 4)
    cost = check(*exported(lambda x: layer(x, x, use_causal_mask=True), tmp_path), tmp_path)
    assert (cost["macs"], cost["unknown"]) == (2 * 7 * 12 * (4 * 5 + 2 * 7), [])


def saved_graph(build, folder):
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None, 7, 5], "x")
        expected = session.run(tf.identity(build(x), "y"), {x: X})
    (folder / "in.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder / "in.pb", "y", expected


def basic_lstm(x):
    """As TensorFlow 1's dynamic_rnn spells it."""
    steps = tf.TensorArray(tf.float32, 7).unstack(tf.transpose(x, [1, 0, 2]))

    def step(t, c, h, results):
        i, j, f, o = tf.split(tf.concat([steps.read(t), h], 1) @ W + W[0], 4, 1)
        c = c * tf.sigmoid(f + 1) + tf.sigmoid(i) * tf.tanh(j)
        h = tf.tanh(c) * tf.sigmoid(o)
        return t + 1, c, h, results.write(t, h)

    zeros = tf.zeros([tf.shape(x)[0], 6])
    start = (0, zeros, zeros, tf.TensorArray(tf.float32, 7))
    return tf.while_loop(lambda t, *_: t < 7, step, start)[3].stack()


def nested_with_a_branch(x):
    def inner(y):
        halve_or_turn = lambda j, y: (j + 1, tf.cond(y[0, 0, j] > 0, lambda: y / 2, lambda: -y))  # noqa: E731
        return tf.while_loop(lambda j, _: j < 5, halve_or_turn, (0, y))[1]

    return tf.while_loop(lambda y: tf.reduce_max(tf.abs(y)) > 0.01, lambda y: [inner(y) / 2], [x])[
        0
    ]


@pytest.mark.parametrize("functions", [False, True])
def test_loops_of_either_form_run(functions, monkeypatch, tmp_path):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", functions)
    cost = check(*saved_graph(basic_lstm, tmp_path), tmp_path)
    assert (cost["macs"], cost["unknown"]) == (2 * 7 * W.size, [])
    assert "recurrent" in ops_of(cost)
    check(*saved_graph(nested_with_a_branch, tmp_path), tmp_path)


def suppressed(x):
    corners = tf.reshape(x[..., :4], [-1, 4])
    return tf.image.non_max_suppression(corners, tf.reshape(x[..., 4], [-1]), 9, 0.1, -1.0)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.einsum("bij,bik->bjk", x, x) + tf.einsum("bii->b", x[:, :5])[:, None, None],
        lambda x: tf.one_hot(tf.argmax(x, 2) - 1, 3, 2.0, -1.0, axis=1),
        lambda x: tf.reverse_sequence(tf.reverse(x, [0, -1]), [3, 7], 1),
        lambda x: tf.linalg.band_part(x, 1, -1) + tf.linalg.band_part(x, -1, 0),
        lambda x: tf.scatter_nd(tf.where(x > 0), tf.gather_nd(x, tf.where(x > 0)), [2, 7, 5]),
        lambda x: tf.tensor_scatter_nd_add(x, [[1, 2], [1, 2]], x[0, :2]),
        lambda x: tf.math.unsorted_segment_sum(x[0], [0, 2, -1, 2, 0, 0, 3], 5),
        lambda x: tf.cumsum(x, 1, exclusive=True) + tf.math.cumprod(x, 2, reverse=True),
        lambda x: tf.math.top_k(x, 2).indices,
        lambda x: tf.math.in_top_k([0, 1, 2, 3, 4, 0, 1], x[0], 2),
        lambda x: tf.nn.l2_loss(x) + tf.nn.softsign(tf.atan(x)) + tf.math.log1p(tf.abs(x)),
        lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1.1, 0.7, 4, narrow_range=True),
        lambda x: tf.quantization.fake_quant_with_min_max_vars_per_channel(
            x, -abs(W[0, :5]), W[1, :5] + 2
        ),
        suppressed,
    ],
)
def test_ops_that_are_spelled_out(build, tmp_path):
    path, output, expected = saved_graph(build, tmp_path)
    assert_close(run(path, {"x": X}, [output], tmp_path), [expected])
    assert grapnel("cost", path, "--fetch=y", "--feed=x=2x7x5")["unknown"] == []
    assert grapnel("inspect", path)["unknown_ops"] == {}
