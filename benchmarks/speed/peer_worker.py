"""Loads one case in one peer, then times it once for each line that it reads."""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common.cases import Case, Tensors, tensor_name

# Each imports its library, and gives a function that loads the model. That gives one that runs it.
Runner = Callable[[], list[Any]]
Loader = Callable[[Case, Tensors, argparse.Namespace], Runner]


def tensorflow() -> Loader:
    from benchmarks.speed import tensorflow_worker

    return lambda case, feeds, args: tensorflow_worker.bind(
        tensorflow_worker.load(case.graph), case, feeds, args.threads
    )


def onnxruntime() -> Loader:
    import onnxruntime as ort

    def load(case: Case, feeds: Tensors, args: argparse.Namespace) -> Runner:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = args.threads, 1
        # Its threads otherwise keep spinning while the next runner is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = ort.InferenceSession(args.onnx, options, ["CPUExecutionProvider"])
        inputs = {tensor_name(name): value for name, value in feeds.items()}
        return lambda: session.run([tensor_name(name) for name in case.outputs], inputs)

    return load


def openvino() -> Loader:
    import openvino as ov

    def load(case: Case, feeds: Tensors, args: argparse.Namespace) -> Runner:
        core = ov.Core()
        model = core.read_model(case.graph)
        inputs = {tensor_name(name): value for name, value in feeds.items()}
        model.reshape({name: list(value.shape) for name, value in inputs.items()})
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if args.precision == "bf16" else "f32",
            "INFERENCE_NUM_THREADS": args.threads,
            "PERFORMANCE_HINT": "LATENCY",
        }
        request = core.compile_model(model, "CPU", settings).create_infer_request()

        def run() -> list[Any]:
            results = request.infer(inputs, share_inputs=True, share_outputs=True)
            return [results[tensor_name(name)] for name in case.outputs]

        return run

    return load


PEERS = {"TensorFlow": tensorflow, "ONNX Runtime": onnxruntime, "OpenVINO": openvino}


def median_ms(run: Runner, seconds: float) -> float:
    run()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def peak_mib() -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("case", type=Path)
    parser.add_argument("--onnx", required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--precision", required=True)
    args = parser.parse_args()
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the libraries print must not pass for a reply.
    case, load = Case.load(args.case), PEERS[args.peer]()
    feeds = {name: np.load(file) for name, file in case.inputs.items()}
    start = time.perf_counter()
    run = load(case, feeds, args)
    results = run()
    load_ms = 1e3 * (time.perf_counter() - start)
    error = case.check(dict(zip(case.outputs, results, strict=True)), args.peer, args.precision)
    run()
    print(
        json.dumps({"load_ms": load_ms, "peak_mib": peak_mib(), "error": error}),
        file=replies,
        flush=True,
    )
    for seconds in sys.stdin:
        print(median_ms(run, float(seconds)), file=replies, flush=True)


if __name__ == "__main__":
    main()
