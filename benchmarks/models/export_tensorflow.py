"""Writes the GraphDefs of versus_tensorflow.py, with random weights.

Each is NAME.pb, with its inputs in NAME.npz. Its results are the nodes y0, y1, ... The folder
`keras` has image models, and `backward` has a training step and the ops of morphology.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

KERAS = (
    *("DenseNet121", "EfficientNetB0", "InceptionV3", "MobileNetV2", "MobileNetV3Large"),
    *("NASNetMobile", "ResNet50V2", "Xception"),
)
random = np.random.default_rng(0)
Feed = Callable[[Any], Any]  # From an array, to a placeholder that is fed it.


def write_keras(name: str, path: Path) -> None:
    model = getattr(tf.keras.applications, name)(weights=None, classifier_activation=None)
    shape = [size or 224 for size in model.input_shape[1:]]
    brightest = 255 if name.startswith(("Efficient", "MobileNetV3")) else 1
    images = brightest * random.random((4, *shape), np.float32)
    # Batch norms take their statistics from one batch, so that activations keep a usual size.
    for layer in model.layers:
        if isinstance(layer, tf.keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(random.normal(0.3, 0.2, layer.beta.shape))
            if layer.scale:
                layer.gamma.assign(random.uniform(0.4, 0.9, layer.gamma.shape))
    model(images, training=True)
    function = tf.function(lambda x: tf.identity(model(x, training=False), name="y0"))
    traced = function.get_concrete_function(tf.TensorSpec([None, *shape], name="x"))
    graph = convert_variables_to_constants_v2(traced).graph
    path.write_bytes(graph.as_graph_def().SerializeToString())
    np.savez(path.with_suffix(".npz"), x=images[:1])


def resnet50_step(feed: Feed) -> list[Any]:
    """The loss of eight images and each weight's gradient. The weights are fed, as in training."""
    weights = []

    def weight(mean: float, deviation: float, *shape: int) -> Any:
        weights.append(feed(random.normal(mean, deviation, shape)))
        return weights[-1]

    def layer(x: Any, size: int, depth: int, stride: int = 1, gain: float = 1) -> Any:
        deviation = (2 / size**2 / x.shape[3]) ** 0.5
        x = tf.nn.conv2d(x, weight(0, deviation, size, size, x.shape[3], depth), stride, "SAME")
        scale, offset = weight(gain, gain / 10, depth), weight(0, 0.1, depth)
        return tf.compat.v1.nn.fused_batch_norm(x, scale, offset)[0]

    x = tf.nn.relu(layer(feed(random.random((8, 224, 224, 3))), 7, 64, 2))
    x = tf.nn.max_pool2d(x, 3, 2, "SAME")
    for depth, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and depth > 64 else 1
            side = layer(x, 1, 4 * depth, stride) if block == 0 else x
            x = tf.nn.relu(layer(tf.nn.relu(layer(x, 1, depth)), 3, depth, stride))
            x = tf.nn.relu(layer(x, 1, 4 * depth, gain=0.2) + side)
    scores = tf.matmul(tf.reduce_mean(x, [1, 2]), weight(0, 0.02, 2048, 1000))
    scores = tf.nn.bias_add(scores, weight(0, 0.1, 1000))
    labels = random.integers(1000, size=8, dtype=np.int32)
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, scores))
    return [loss, *tf.gradients(loss, weights)]


def window_op(op: str, feed: Feed) -> list[Any]:
    image, taps = (8, 56, 56, 64), (3, 3, 64)
    shapes: dict[str, tuple[int, ...]] = {"input": image, "filter": taps}
    window = {"strides": [1, 1, 1, 1], "rates": [1, 1, 1, 1], "padding": "SAME"}
    if "Backprop" in op:
        shapes["out_backprop"] = image
    if op == "ExtractImagePatches":
        shapes, window["ksizes"] = {"images": image}, [1, 3, 3, 1]
    operands = {name: feed(random.normal(size=shape)) for name, shape in shapes.items()}
    return [getattr(tf.raw_ops, op)(**operands, **window)]


def write_graph(build: Callable[[Feed], list[Any]], path: Path) -> None:
    feeds: dict[str, Any] = {}

    def feed(value: Any) -> Any:
        feeds[name := f"x{len(feeds)}"] = value.astype(np.float32)
        return tf.compat.v1.placeholder(tf.float32, value.shape, name)

    with tf.Graph().as_default() as graph:
        for index, result in enumerate(build(feed)):
            tf.identity(result, f"y{index}")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    np.savez(path.with_suffix(".npz"), **feeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    keras, backward = (parser.parse_args().folder / name for name in ("keras", "backward"))
    for folder in (keras, backward):
        folder.mkdir(parents=True, exist_ok=True)
    tf.keras.utils.set_random_seed(0)
    for name in KERAS:
        write_keras(name, keras / f"{name}.pb")
    write_graph(resnet50_step, backward / "resnet50_step.pb")
    dilations = (f"Dilation2D{part}" for part in ("", "BackpropInput", "BackpropFilter"))
    for op in (*dilations, "ExtractImagePatches"):
        write_graph(partial(window_op, op), backward / f"{op}.pb")


if __name__ == "__main__":
    main()
