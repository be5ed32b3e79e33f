"""Races the GraphDefs that export_tensorflow.py wrote against TensorFlow with Grappler and oneDNN.

With --all-peers, OpenVINO runs each file too, and ONNX Runtime runs what tf2onnx makes of it.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"

import numpy as np
import tensorflow.compat.v1 as tf
import tf2onnx

from benchmarks.common import limits, runners
from benchmarks.common.race import Rounds, call_timer, grapnel, grapnel_timer
from benchmarks.common.report import Cell, Table

STOCK = "TensorFlow on our output"


def in_tensorflow(model: Path, threads: int, fetches: list[str]) -> runners.Runner:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.GraphDef.FromString(model.read_bytes()), name="")
    config = tf.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=1)
    session = tf.Session(graph=graph, config=config)
    return lambda feeds: session.run(fetches, feeds)


def race(model: Path, folder: Path, args: argparse.Namespace) -> list[Cell]:
    graph = tf.GraphDef.FromString(model.read_bytes())
    names = [node.name for node in graph.node if re.fullmatch(r"y\d+", node.name)]
    arrays = dict(np.load(model.with_suffix(".npz")))
    feeds, fetches = {f"{x}:0": value for x, value in arrays.items()}, [f"{y}:0" for y in names]
    ends = [*runners.feed_flags(arrays, folder), *(f"--fetch={name}" for name in names)]
    flags = [*ends, f"--threads={args.threads}"]
    peers = {"TensorFlow": in_tensorflow(model, args.threads, fetches)}
    if args.all_peers:
        grapnel("optimize", model, *ends, "-o", folder / "out.pb", "--no-verify")
        peers[STOCK] = in_tensorflow(folder / "out.pb", args.threads, fetches)
        peers["OpenVINO"] = runners.in_openvino(model, args.threads, feeds)
        if not (converted := model.with_suffix(".onnx")).exists():
            made, _ = tf2onnx.convert.from_graph_def(graph, None, list(feeds), fetches)
            converted.write_bytes(made.SerializeToString())
        peers["ONNX Runtime"] = runners.in_onnxruntime(converted, args.threads)
    results = {name: run(feeds) for name, run in peers.items()}
    results["Grapnel"] = runners.grapnel_outputs(model, names, folder, *flags)
    # Rounding flips Relus, so TensorFlow's own two back ends differ by 0.8% on a step's gradients.
    tolerance = 1e-4 if len(names) == 1 else 0.03
    for name, outputs in results.items():
        for actual, expected in zip(outputs, results["TensorFlow"], strict=True):
            if not np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected):
                raise ValueError(f"{name} gets {model.name} wrong")

    macs = grapnel("cost", model, *ends, "--no-optimize")["macs"]
    timers = {"Peak": limits.multiplying_timer(macs, 32, args.threads)}
    timers["Grapnel"] = grapnel_timer(model, *flags)
    timers |= {name: call_timer(run, feeds) for name, run in peers.items()}
    rounds = Rounds(timers, args.rounds, args.seconds)
    return [
        *rounds.result("Grapnel", args.peers),
        rounds.share_of_peak("Grapnel", "Peak") if macs else "",
        *([rounds.speedup(STOCK, "TensorFlow")] if args.all_peers else []),
    ]


def main() -> None:
    parser = runners.race_parser(__doc__, rounds=5, seconds=0.1)
    parser.add_argument("models", type=Path, nargs="+", help="each with its feeds beside it")
    parser.add_argument("--all-peers", action="store_true")
    args = parser.parse_args()
    args.peers = ["TensorFlow", *runners.PEERS * args.all_peers]
    titles = ["Graph", "Grapnel, ms", *args.peers, "Lead", "Share of peak"]
    titles += [STOCK] * args.all_peers
    with tempfile.TemporaryDirectory() as work, Table(*titles, ratios=("Lead", STOCK)) as table:
        for model in args.models:
            table.add(model.stem, *race(model, Path(work), args))


if __name__ == "__main__":
    main()
