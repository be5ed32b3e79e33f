"""Times one case in TensorFlow, in a process of its own, and reports as `grapnel bench` does."""

import argparse
import json
import os
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.grappler import tf_optimizer

from benchmarks.common.cases import Case, Tensors, tensor_name


def time_grappler(graph: tf.Graph, case: Case) -> float:
    """Only the optimizer: reading and writing the file are left out."""
    for name in case.outputs:
        graph.add_to_collection("train_op", graph.get_tensor_by_name(tensor_name(name)))
    with graph.as_default():
        meta_graph = tf.train.export_meta_graph()
    start = time.perf_counter()
    tf_optimizer.OptimizeGraph(tf.ConfigProto(), meta_graph)
    return (time.perf_counter() - start) * 1e6


def load(path: Path) -> tf.Graph:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
    return graph


def bind(graph: tf.Graph, case: Case, feeds: Tensors, threads: int) -> Callable[[], list[Any]]:
    config = tf.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=1)
    call = tf.Session(graph=graph, config=config).make_callable(
        [tensor_name(name) for name in case.outputs], [tensor_name(name) for name in case.inputs]
    )
    return lambda: call(*feeds.values())


def make_runner(graph: tf.Graph, case: Case, threads: int) -> Callable[[], object]:
    run = bind(graph, case, {name: np.load(file) for name, file in case.inputs.items()}, threads)
    case.check(dict(zip(case.outputs, run(), strict=True)), "TensorFlow")
    run()
    return run


def time_in_turns(runners: list[Callable[[], object]], seconds: float) -> list[list[float]]:
    """The median of each turn of each runner. Turns are short, so that all see the same drift."""
    turns: list[list[float]] = [[] for _ in runners]
    deadline = time.perf_counter() + seconds * len(runners)
    while len(turns[0]) < 2 or time.perf_counter() < deadline:
        for run, medians in zip(runners, turns, strict=True):
            medians.append(float(np.median(timeit.repeat(run, number=1, repeat=3))) * 1e6)
    return turns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("threads", type=int)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--rewritten", type=Path, help="a graph to time in turns with the case's")
    parser.add_argument("--grappler-only", action="store_true")
    args = parser.parse_args()
    case = Case.load(args.case)
    graphs = [load(path) for path in (case.graph, args.rewritten) if path]
    if args.grappler_only:
        turns = [[time_grappler(graphs[0], case)]]
    else:
        turns = time_in_turns([make_runner(g, case, args.threads) for g in graphs], args.seconds)
    speedup = np.median(np.divide(turns[0], turns[-1]))
    print(json.dumps({"median_us": np.median(turns[0]), "rewritten_speedup": speedup}))


if __name__ == "__main__":
    main()
