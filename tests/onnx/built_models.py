"""Models from nodes and arrays, for the types and weights that ONNX's text form spells badly."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

VENDOR = "com.microsoft"
RANDOM = np.random.default_rng(0)


def real(*shape, scale=1.0, dtype=np.float32):
    return (RANDOM.normal(size=shape) * scale).astype(dtype)


def integers(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and "_" is an absent one."""
    domain, _, name = op.rpartition(".")
    inputs, outputs = ([name.strip("_") for name in text.split()] for text in (inputs, outputs))
    return helper.make_node(name, inputs, outputs, domain=domain, **attributes)


def declared(name, array, sizes=None):
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, kind, sizes or array.shape)


def graph(nodes, inputs=(), outputs="y", weights=()):
    results = [onnx.ValueInfoProto(name=name) for name in outputs.split()]
    tensors = [
        value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(value, name)
        for name, value in dict(weights).items()
    ]
    return helper.make_graph(nodes, "graph", inputs, results, tensors)


def model(nodes, feeds, outputs="y", opset=21, sizes=(), functions=(), **weights):
    """`sizes` has those of the inputs that are not to be declared as they are fed."""
    inputs = [declared(name, value, dict(sizes).get(name)) for name, value in feeds.items()]
    imports = [helper.make_opsetid(*pair) for pair in (("", opset), (VENDOR, 1), ("ours", 1))]
    whole = graph(nodes, inputs, outputs, weights)
    return helper.make_model(whole, ir_version=10, opset_imports=imports, functions=functions)
