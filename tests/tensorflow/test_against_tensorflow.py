"""Graphs that TensorFlow computes, run by Grapnel and rewritten for TensorFlow."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from command import assert_close, grapnel
from tensorflow.python.framework import op_def_library, op_def_registry

WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}
raw = tf.raw_ops


class Inputs:
    def __init__(self):
        self.random, self.feeds = np.random.default_rng(0), {}

    def values(self, *shape):
        return np.asarray(self.random.standard_normal(shape), np.float32)

    def constant(self, *shape):
        return tf.constant(self.values(*shape))

    def positive(self, *shape):
        return tf.constant(np.abs(self.values(*shape)) + 0.5)

    def fed(self, *shape, declared=None):
        return self.feed(self.values(*shape), declared or shape)

    def feed(self, value, shape):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = value
        return tf.placeholder(value.dtype, shape, name)


def run_tensorflow(graph_def, feeds, fetches):
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.Session(config=config) as session:
        tf.import_graph_def(graph_def, name="")
        return session.run(fetches, {f"{name}:0": value for name, value in feeds.items()})


def check(build, folder, runs=True, producer=None):
    """Returns the ops of the standard output."""
    inputs = Inputs()
    with tf.Graph().as_default() as graph:
        if producer:
            tf.import_graph_def(tf.GraphDef(versions={"producer": producer}))
        fetches = [y.name for y in build(inputs)]
    graph_def = graph.as_graph_def()
    model, output = folder / "graph.pb", folder / "out.pb"
    model.write_bytes(graph_def.SerializeToString())
    expected = run_tensorflow(graph_def, inputs.feeds, fetches)
    flags = [f"--fetch={name}={folder}/y{i}.npy" for i, name in enumerate(fetches)]
    for name, value in inputs.feeds.items():
        np.save(folder / name, value)
        flags.append(f"--feed={name}={folder}/{name}.npy")
    for mode in (["--no-optimize"], [], ["--no-optimize", "--device=reference"]) if runs else ():
        grapnel("run", model, *flags, *mode)
        assert_close([np.load(folder / f"y{i}.npy") for i in range(len(fetches))], expected)
    report = grapnel("optimize", model, *flags, "-o", output)
    assert report["verification"]["outcome"] in (["passed"] if runs else ["partial", "skipped"])
    written = tf.GraphDef.FromString(output.read_bytes())
    assert_close(run_tensorflow(written, inputs.feeds, fetches), expected)
    return {node.op for node in written.node}


def apply(op, **arguments):
    """For the ops that tf.raw_ops hides, whose defaults must be spelled out."""
    for attr in op_def_registry.get(op).attr:
        kind = attr.default_value.WhichOneof("value")
        if kind and not attr.name.startswith("num_"):
            value = getattr(attr.default_value, kind)
            arguments.setdefault(attr.name, list(value.i) if kind == "list" else value)
    return op_def_library.apply_op(op, name="fused", **arguments)


def with_gradients(inputs, y, *sources):
    return [y, *tf.gradients(y, list(sources), inputs.fed(*y.shape))]


@pytest.mark.parametrize(
    "steps", ["BiasAdd", "BiasAdd LeakyRelu", "BiasAdd Add Relu", "FusedBatchNorm Relu6"]
)
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_fused_conv(steps, layout, tmp_path):
    def build(inputs):
        args = [inputs.positive(6) for _ in range(4 if "Norm" in steps else 1)]
        args += [inputs.fed(2, 6, 6, 6)] if " Add" in steps else []
        x, w = inputs.fed(2, 6, 6, 6), inputs.constant(3, 3, 6, 6)
        fusion = {"args": args, "host_args": [], "num_args": len(args), "fused_ops": steps.split()}
        return [
            apply(
                "_FusedConv2D",
                input=x,
                filter=w,
                data_format=layout,
                leakyrelu_alpha=0.3,
                **fusion,
                **WINDOW,
            )
        ]

    assert "_FusedConv2D" not in check(build, tmp_path)


def test_other_fused_ops(tmp_path):
    def build(inputs):
        x, v = inputs.fed(2, 5, 5, 4), inputs.positive(4)
        statistics = {"scale": v, "offset": -v, "mean": v, "variance": v, "is_training": False}
        return [
            apply(
                "_FusedDepthwiseConv2dNative",
                input=x,
                filter=inputs.constant(3, 3, 4, 1),
                args=[v],
                fused_ops=["BiasAdd", "Elu"],
                **WINDOW,
            ),
            apply(
                "_FusedMatMul",
                a=inputs.fed(3, 7),
                b=inputs.constant(4, 7),
                transpose_b=True,
                args=[v],
                fused_ops=["BiasAdd", "Tanh"],
            ),
            apply("_FusedBatchNormEx", x=x, side_input=[], activation_mode="Relu", **statistics)[0],
        ]

    assert not [op for op in check(build, tmp_path) if op.startswith("_")]


@pytest.mark.parametrize("scaled", [True, False])
def test_batch_norm_with_global_normalization(scaled, tmp_path):
    def build(inputs):
        x, beta = inputs.fed(2, 3, 3, 4), inputs.fed(4)
        shared = {"t": x, "m": inputs.fed(4), "v": inputs.positive(4), "gamma": inputs.fed(4)}
        shared |= {"variance_epsilon": 0.01, "scale_after_normalization": scaled}
        gradients = raw.BatchNormWithGlobalNormalizationGrad(
            backprop=inputs.fed(2, 3, 3, 4), **shared
        )
        return [raw.BatchNormWithGlobalNormalization(beta=beta, **shared), *gradients]

    assert not [op for op in check(build, tmp_path, producer=8) if "Global" in op]


def test_training_step_of_a_small_network(tmp_path):
    def build(inputs):
        x = inputs.fed(3, 9, 9, 4, declared=[None, 9, 9, 4])
        weights = [inputs.fed(3, 3, 4, 4), inputs.fed(4), inputs.fed(1, 1, 2, 4), inputs.fed(8, 5)]
        a = tf.nn.leaky_relu(tf.nn.bias_add(tf.nn.conv2d(x, weights[0], **WINDOW), weights[1]))
        b = tf.nn.relu6(tf.nn.conv2d(a, weights[2], **WINDOW) + weights[1]) + tf.nn.elu(a)
        pools = [
            tf.nn.avg_pool2d(tf.tanh(b), 3, 2, "SAME"),
            tf.nn.max_pool2d(tf.sigmoid(a / 8), 3, 2, "SAME"),
        ]
        logits = tf.matmul(tf.reduce_mean(tf.concat(pools, 3), [1, 2]), weights[3])
        labels = tf.nn.softmax(inputs.fed(3, 5, declared=[None, 5]))
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits_v2(labels, logits))
        return [loss, *tf.gradients(loss, [x, *weights])]

    assert "Conv2DBackpropFilter" in check(build, tmp_path)


@pytest.mark.parametrize("layout", ["NDHWC", "NCDHW"])
def test_volumes(layout, tmp_path):
    def build(inputs):
        x, w, v = inputs.fed(2, 4, 4, 4, 4), inputs.fed(2, 2, 2, 4, 4), inputs.fed(4)
        y = tf.nn.conv3d(x, w, [1] * 5, "SAME", data_format=layout)
        y = tf.nn.fused_batch_norm(y, v, v, data_format=layout)[0]
        y = tf.nn.avg_pool3d(tf.nn.max_pool3d(y, 2, 1, "SAME", layout), 2, 2, "VALID", layout)
        return with_gradients(inputs, y, x, w, v)

    assert "MaxPool3DGrad" in check(build, tmp_path)


def test_channels_first_gradients(tmp_path):
    def build(inputs):
        x, w, v = inputs.fed(2, 4, 7, 4), inputs.fed(3, 2, 4, 4), inputs.fed(4)
        y = tf.nn.conv2d(x, w, [1, 1, 2, 1], "SAME", data_format="NCHW")
        y = tf.nn.fused_batch_norm(
            tf.nn.relu(tf.nn.bias_add(y, v, "NCHW")), v, v, data_format="NCHW"
        )[0]
        return with_gradients(inputs, tf.nn.relu(y), x, w, v)

    assert "Transpose" not in check(build, tmp_path)


@pytest.mark.parametrize("taken", [True, False])
def test_branches_and_loops_keep_their_meaning(taken, tmp_path):
    def build(inputs):
        x, flag = inputs.fed(1, 4, 4, 2), inputs.feed(np.array(taken), [])

        def layer(v):
            y = tf.nn.conv2d(
                v * 1.0, inputs.constant(1, 1, 2, 2), **WINDOW
            ) * 0.5 + inputs.constant(2)
            return tf.reshape(y * tf.nn.relu6(y + 3) / 6, tf.shape(v))

        branch = tf.cond(flag, lambda: layer(x), lambda: tf.ones_like(x) + tf.constant(2.0) * 3)
        return [tf.while_loop(lambda i, _: i < 3, lambda i, v: (i + 1, layer(v)), [0, branch])[1]]

    tf.disable_control_flow_v2()
    try:
        assert {"Switch", "NextIteration"} <= check(build, tmp_path)
    finally:
        tf.enable_control_flow_v2()
