"""Recurrent networks, detectors and speech models, beside ONNX Runtime.

It takes the models that export_whole_models.py wrote.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.common import runners
from benchmarks.common.race import Rounds, call_timer, grapnel, grapnel_timer
from benchmarks.common.report import Cell, Table
from benchmarks.common.runners import PRODUCTS, Arrays


def count_macs(path: Path, feeds: Arrays) -> int:
    """From the definition of each product, at the sizes that ONNX Runtime finds in a run."""
    model = onnx.load(path)
    products = [node for node in model.graph.node if node.op_type in PRODUCTS]
    names = sorted({name for node in products for name in (*node.input[:3], node.output[0])} - {""})
    for name in names:
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [f"sizes of {name}"]))
        model.graph.output.add(name=f"sizes of {name}")
    found = runners.in_onnxruntime(model.SerializeToString(), 2, [f"sizes of {n}" for n in names])(
        feeds
    )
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


def race(path: Path, folder: Path, args: argparse.Namespace) -> list[Cell]:
    arrays, graph = dict(np.load(path.with_suffix(".npz"))), onnx.load(path).graph
    feeds = {spec.name: arrays.pop(spec.name) for spec in graph.input}
    flags = [*runners.feed_flags(feeds, folder), f"--threads={args.threads}"]
    cost = grapnel("cost", path, *flags, "--no-optimize")
    if cost["unknown"] or cost["macs"] != count_macs(path, feeds):
        raise ValueError(f"the price of {path.name} leaves some of its work out")
    actual = runners.grapnel_outputs(path, [spec.name for spec in graph.output], folder, *flags)
    peer = runners.in_onnxruntime(path, args.threads)
    timers = {"ours": grapnel_timer(path, *flags), "peer": call_timer(peer, feeds)}
    return [
        *Rounds(timers, args.rounds, args.seconds).result("ours", ["peer"]),
        f"{runners.largest_error(actual, list(arrays.values()) or peer(feeds)):.1g}",
    ]


def main() -> None:
    parser = runners.race_parser(__doc__, rounds=3, seconds=0.2)
    parser.add_argument("models", type=Path, nargs="+", help="each with its feeds beside it")
    args = parser.parse_args()
    titles = ("Model", "Grapnel, ms", "ONNX Runtime", "Lead", "Error")
    with tempfile.TemporaryDirectory() as work, Table(*titles) as table:
        for path in args.models:
            table.add(path.stem, *race(path, Path(work), args))


if __name__ == "__main__":
    main()
