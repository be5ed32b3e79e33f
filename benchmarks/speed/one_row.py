"""Times a small MLP on one row from Python, where the call costs as much as the arithmetic."""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import grapnel
from benchmarks.common.race import Rounds, Sample, call_timer
from benchmarks.common.report import print_header, print_row

WIDTHS = [(16, 32, 32, 1), (64, 128, 128, 10), (100, 300, 200, 30), (784, 512, 256, 10)]
CALLS = 100  # For each reading of the clock.


def mlp(widths: Sequence[int], random: np.random.Generator) -> onnx.ModelProto:
    nodes, weights, last = [], [], "x"
    for i, shape in enumerate(itertools.pairwise(widths)):
        for name, sizes in ((f"w{i}", shape), (f"b{i}", shape[1:])):
            weights.append(numpy_helper.from_array(random.standard_normal(sizes, "f"), name))
        nodes.append(helper.make_node("Gemm", [last, f"w{i}", f"b{i}"], [f"sum{i}"]))
        nodes.append(helper.make_node("Relu", [f"sum{i}"], [last := f"y{i}"]))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", widths[0]])
    y = helper.make_tensor_value_info(nodes[-2].output[0], TensorProto.FLOAT, ["batch", widths[-1]])
    graph = helper.make_graph(nodes[:-1], "mlp", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def time_calls(run: Callable[[], object], seconds: float) -> Sample:
    """In microseconds."""
    time.sleep(0.1)  # The other runner's threads spin for a while after its last call.
    return Sample(call_timer(lambda: [run() for _ in range(CALLS)])(seconds).ms * 1e3 / CALLS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    random = np.random.default_rng(0)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    print_header("Widths", "Grapnel, µs", "ONNX Runtime", "Lead")
    for widths in WIDTHS:
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            onnx.save(mlp(widths, random), file.name)
            ours = grapnel.Session(Path(file.name), threads=args.threads)
            theirs = onnxruntime.InferenceSession(file.name, options)
        feeds = {"x": random.standard_normal((1, widths[0]), "f")}
        (actual,), (expected,) = ours.run(feeds).values(), theirs.run(None, feeds)
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
        runs = {"ours": partial(ours.run, feeds), "theirs": partial(theirs.run, None, feeds)}
        timers = {name: partial(time_calls, run) for name, run in runs.items()}
        rounds = Rounds(timers, args.rounds, 0.05)
        print_row(", ".join(map(str, widths)), *rounds.result("ours", ["theirs"]))


if __name__ == "__main__":
    main()
