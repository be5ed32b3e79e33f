"""Runs one model in Grapnel's command and in its peers, and compares their results."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.common.race import grapnel

Arrays = dict[str, Any]
Runner = Callable[[Arrays], list[Any]]
PEERS = ("OpenVINO", "ONNX Runtime")
PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "RNN")


def race_parser(description: str | None, rounds: int, seconds: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--seconds", type=float, default=seconds, help="of each timing")
    return parser


def feed_flags(feeds: Arrays, folder: Path) -> list[str]:
    for i, value in enumerate(feeds.values()):
        np.save(folder / f"x{i}.npy", value)
    return [f"--feed={name}={folder}/x{i}.npy" for i, name in enumerate(feeds)]


def grapnel_outputs(model: Path, names: Sequence[str], folder: Path, *flags: str) -> list[Any]:
    grapnel("run", model, *flags, *(f"--fetch={y}={folder}/y{i}.npy" for i, y in enumerate(names)))
    return [np.load(folder / f"y{i}.npy") for i in range(len(names))]


def onnxruntime_options(threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Its threads otherwise keep spinning while the next runner is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def in_onnxruntime(model: Path | bytes, threads: int, fetches: list[str] | None = None) -> Runner:
    import onnxruntime

    return partial(onnxruntime.InferenceSession(model, onnxruntime_options(threads)).run, fetches)


def in_openvino(model: Path, threads: int, like: Arrays, in_bf16: bool = False) -> Runner:
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(value.shape) for name, value in like.items()})
    precision = "bf16" if in_bf16 else "f32"
    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).values())


def in_peers(model: Path, threads: int, like: Arrays, in_bf16: bool = False) -> dict[str, Runner]:
    """Those that can run the model. ONNX Runtime has no bf16 on x86."""
    loaders = {"OpenVINO": partial(in_openvino, model, threads, like, in_bf16)}
    if not in_bf16:
        loaders["ONNX Runtime"] = partial(in_onnxruntime, model, threads)
    peers = {}
    for name, load in loaders.items():
        try:
            (run := load())(like)
            peers[name] = run
        except Exception as error:  # ONNX Runtime's errors have no other common base.
            print(f"{name} cannot run {model.name}: {str(error)[-100:]}", file=sys.stderr)
    return peers


def in_package(runner: str, model: Path, threads: int, like: Arrays) -> Runner:
    """For Grapnel, that is the installed Python package."""
    if runner == "OpenVINO":
        return in_openvino(model, threads, like)
    if runner == "ONNX Runtime":
        return in_onnxruntime(model, threads)
    import grapnel as package

    session = package.Session(model, threads=threads)
    return lambda feeds: list(session.run(feeds).values())


def quantize_in_onnxruntime(model: Path, output: Path, runs: list[Arrays]) -> None:
    """As its documentation advises for x86: unsigned activations, and weights by channel."""
    from onnxruntime import quantization

    reader = SimpleNamespace(get_next=partial(next, iter(runs), None))
    quantization.quantize_static(
        model, output, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def quantize_in_nncf(model: Path, output: Path, runs: list[Arrays]) -> None:
    """With its defaults, and its settings for transformers where the model has a softmax."""
    import nncf
    import onnx

    nncf.disable_logging()
    given = onnx.load(model)
    attends = any(node.op_type == "Softmax" for node in given.graph.node)
    kind = nncf.ModelType.TRANSFORMER if attends else None
    with contextlib.redirect_stdout(sys.stderr):
        made = nncf.quantize(given, nncf.Dataset(runs), subset_size=len(runs), model_type=kind)
    onnx.save(made, output)


QUANTIZERS = {"int8": quantize_in_onnxruntime, "nncf": quantize_in_nncf}


def quantized(model: Path, feeds: Arrays, quantizer: str = "int8") -> Path:
    """The file is kept in a folder beside the model."""
    path = model.parent / quantizer / model.name
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        QUANTIZERS[quantizer](model, path, [feeds])
    return path


def rms_error(actual: Any, expected: Any) -> float:
    return float(np.sqrt(np.mean((actual - expected) ** 2)))


def largest_error(actual: Sequence[Any], expected: Sequence[Any]) -> float:
    """As a share of each output's largest magnitude."""
    if any(a.shape != b.shape for a, b in zip(actual, expected, strict=True)):
        return np.inf
    return max(
        float(np.abs(a - b).max() / np.abs(b).max()) for a, b in zip(actual, expected, strict=True)
    )
