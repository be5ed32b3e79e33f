"""Recurrent networks, detectors and speech models, beside ONNX Runtime and onnxslim.

It takes the folder that export_whole_models.py wrote.
"""

import argparse
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import onnxslim

from benchmarks.common import onnx_runners as runners
from benchmarks.common.measure import print_header, print_row, print_summary
from benchmarks.common.onnx_runners import Arrays, grapnel

PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "RNN")


def session_of(model: Path | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options)


def count_macs(path: Path, feeds: Arrays) -> int:
    """From the definition of each product, at the sizes that ONNX Runtime finds in a run."""
    model = onnx.load(path)
    products = [node for node in model.graph.node if node.op_type in PRODUCTS]
    names = sorted({name for node in products for name in (*node.input[:3], node.output[0])} - {""})
    for name in names:
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [f"sizes of {name}"]))
        model.graph.output.add(name=f"sizes of {name}")
    found = session_of(model.SerializeToString(), 2).run([f"sizes of {n}" for n in names], feeds)
    sizes = {name: list(map(int, shape)) for name, shape in zip(names, found, strict=True)}
    total = 0
    for node in products:
        x, w, y = sizes[node.input[0]], sizes[node.input[1]], sizes[node.output[0]]
        if node.op_type.startswith("Conv"):
            total += math.prod(y if node.op_type == "Conv" else x) * math.prod(w[1:])
        elif node.op_type == "MatMul":
            total += math.prod(y) * x[-1]
        elif node.op_type == "Gemm":
            total += y[0] * math.prod(w)
        else:
            total += x[0] * x[1] * (math.prod(w) + math.prod(sizes[node.input[2]]))
    return total


def race(path: Path, folder: Path, args: argparse.Namespace) -> float:
    """Prints the model's row, and returns our speed over ONNX Runtime's."""
    arrays = dict(np.load(path.with_suffix(".npz")))
    peer = session_of(path, args.threads)
    feeds = {spec.name: arrays.pop(spec.name) for spec in peer.get_inputs()}
    outputs = [spec.name for spec in peer.get_outputs()]
    flags = [*runners.feed_flags(feeds, folder), f"--threads={args.threads}"]
    actual = runners.grapnel_outputs(path, outputs, folder, *flags)
    theirs, run = peer.run(None, feeds), runners.in_onnxruntime(path, args.threads)
    timers = {
        "ours": runners.grapnel_timer(path, *flags),
        "peer": runners.timer_of(lambda: run(feeds)),
    }
    rounds = runners.take_turns(timers, args.rounds, args.seconds)
    speed = rounds.speedup("ours", "peer")
    cost = grapnel("cost", path, *flags, "--no-optimize")
    optimized = grapnel("optimize", path, *flags, "-o", folder / "out.onnx")
    print_row(
        path.stem,
        str(sum(group["count"] for group in cost["unknown"])),
        f"{cost['macs']:,}",
        f"{count_macs(path, feeds):,}",
        optimized["verification"]["outcome"],
        f"{runners.largest_error(actual, list(arrays.values()) or theirs):.0e}",
        rounds.ms("ours"),
        speed,
        str(len(onnx.load(folder / "out.onnx").graph.node)),
        str(len(onnxslim.slim(onnx.load(path)).graph.node)),
    )
    return speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*", help="a pattern for the models' names")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1)
    args = parser.parse_args()
    print_header(
        *("Model", "Unknown nodes", "MACs", "Counted apart", "Verified", "Error", "ms"),
        *("Speed over ONNX Runtime's", "Nodes left", "By onnxslim"),
    )
    with tempfile.TemporaryDirectory() as work:
        paths = sorted(args.folder.glob(f"{args.only}.onnx"))
        speeds = [race(path, Path(work), args) for path in paths]
    print_summary("Over ONNX Runtime", speeds)


if __name__ == "__main__":
    main()
