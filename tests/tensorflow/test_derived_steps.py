"""Steps that Grapnel derives from TensorFlow's graphs, beside TensorFlow's own gradients."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from command import assert_close, run

W = np.float32([[-2, -0.52, 0.1], [0.4, 0.97, 3]])


def check(build, folder):
    """`build` gives y, and what TensorFlow computes for some of the step's outputs."""
    with tf.Graph().as_default() as graph:
        y, wanted = build(tf.constant(W, name="w"))
        loss = tf.reduce_sum(tf.square(y), name="loss")
        (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
        for name in [name for name, tensor in wanted.items() if tensor is None]:
            wanted[name] = tf.gradients(loss, graph.get_tensor_by_name(name[:-5] + ":0"))[0]
        with tf.Session() as session:
            expected = session.run(list(wanted.values()))
    assert_close(run(folder / "graph.pb", {}, list(wanted), folder, "--train"), expected)


@pytest.mark.parametrize(
    "quantize",
    [
        lambda w: tf.fake_quant_with_min_max_args(w, -0.5, 1, num_bits=3),
        lambda w: tf.fake_quant_with_min_max_vars(w, -0.5, 1.0, narrow_range=True),
        lambda w: tf.fake_quant_with_min_max_vars(w, 0.0, 0.0) + 1,
    ],
)
def test_fake_quantization_passes_the_gradient_within_its_range(quantize, tmp_path):
    check(lambda w: (quantize(w), {"w.grad": None}), tmp_path)


def test_the_bounds_of_a_fake_quantization_get_what_lies_outside_them(tmp_path):
    def build(w):
        least, most = (
            tf.constant([-1.0, -1, 0], name="least"),
            tf.constant([1.0, 0.5, 2], name="most"),
        )
        y = tf.fake_quant_with_min_max_vars_per_channel(w, least, most)
        return y, dict.fromkeys(["w.grad", "least.grad", "most.grad"])

    check(build, tmp_path)


def test_a_batch_norm_updates_its_statistics(tmp_path):
    def build(w):
        mean, variance = tf.constant(W[0], name="mean"), tf.constant(W[1], name="variance")
        y, *updated = tf.nn.fused_batch_norm(
            tf.reshape(w, [2, 1, 1, 3]), W[0], W[1], mean, variance, exponential_avg_factor=0.25
        )
        return y, dict(zip(["mean.next", "variance.next"], updated, strict=True))

    check(build, tmp_path)
