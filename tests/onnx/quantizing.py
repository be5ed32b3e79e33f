"""Small models with weights, through `quantize`."""

import numpy as np
import onnx
import onnxruntime
from command import grapnel
from small_models import parse, saved


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f")


def model_of(signature, body, **weights):
    model = parse(signature, body)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def quantize(model, folder, *flags, **samples):
    """From model.onnx to out.onnx, which must be valid and no larger."""
    path, output = saved(model, folder), folder / "out.onnx"
    if samples:
        np.savez(folder / "data.npz", **samples)
        flags = (*flags, "--data", folder / "data.npz")
    report = grapnel("quantize", path, "-o", output, "--threads=1", *flags)
    onnx.checker.check_model(output, full_check=True)
    assert output.stat().st_size <= path.stat().st_size
    return report


def in_stock_runtime(path, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


def error_of(actual, expected):
    actual, expected = actual.astype("d"), expected.astype("d")
    return np.sqrt(np.mean((actual - expected) ** 2)) / expected.std()
