"""`quantize` on TensorFlow's loops and branches."""

import numpy as np
import tensorflow as tf
from command import grapnel, run


def test_a_loop_that_hands_its_weights_on_lets_go_of_the_floats(tmp_path):
    random = np.random.default_rng(0)
    w, x = (
        random.normal(0, 1 / 16, (256, 256)).astype("f"),
        random.normal(size=(1, 256)).astype("f"),
    )

    @tf.function
    def model(x):
        weights = tf.constant(w)
        _, h = tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h @ weights)), (0, x))
        return tf.identity(tf.cond(tf.reduce_sum(x) > 0, lambda: h @ weights, lambda: h), name="y")

    graph = model.get_concrete_function(tf.TensorSpec([1, 256], name="x")).graph
    path, output = tmp_path / "model.pb", tmp_path / "int8"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    report = grapnel("quantize", path, "--fetch=y", "-o", output, "--weights=int8", "--target=cpu")
    assert report["quantized_layers"] == 2
    assert output.stat().st_size < 0.6 * path.stat().st_size
    for feed in (x, -x):
        (actual,), expected = run(output, {"x": feed}, ["y"], tmp_path), model(feed).numpy()
        assert 0 < np.std(actual - expected) < 0.03 * expected.std()
