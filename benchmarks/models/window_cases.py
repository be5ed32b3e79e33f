"""Writes one-op cases for morphology and patch extraction: window_cases.py FOLDER"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

IMAGE = (8, 56, 56, 64)
FILTER = (3, 3, 64)
WINDOW = {"strides": [1, 1, 1, 1], "rates": [1, 1, 1, 1], "padding": "SAME"}
OPS: dict[str, tuple[dict[str, tuple[int, ...]], dict[str, list[int]]]] = {
    "Dilation2D": ({"input": IMAGE, "filter": FILTER}, {}),
    "Dilation2DBackpropInput": (
        {"input": IMAGE, "filter": FILTER, "out_backprop": IMAGE},
        {},
    ),
    "Dilation2DBackpropFilter": (
        {"input": IMAGE, "filter": FILTER, "out_backprop": IMAGE},
        {},
    ),
    "ExtractImagePatches": ({"images": IMAGE}, {"ksizes": [1, 3, 3, 1]}),
}


def write_case(op: str, folder: Path) -> None:
    shapes, attributes = OPS[op]
    random = np.random.default_rng(0)
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    with tf.Graph().as_default() as graph, tf.Session() as session:
        inputs = {name: tf.placeholder(tf.float32, shape, name) for name, shape in shapes.items()}
        y = getattr(tf.raw_ops, op)(**inputs, **attributes, **WINDOW, name="y")
        result = session.run(y, {inputs[name]: value for name, value in feeds.items()})
    folder.mkdir(parents=True)
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    for name, value in {**feeds, "y": result}.items():
        np.save(folder / f"{name}.npy", value)
    spec = {
        "inputs": {name: f"{name}.npy" for name in feeds},
        "outputs": {"y": "y.npy"},
    }
    (folder / "case.json").write_text(json.dumps(spec))


if __name__ == "__main__":
    for op_name in OPS:
        write_case(op_name, Path(sys.argv[1]) / op_name)
