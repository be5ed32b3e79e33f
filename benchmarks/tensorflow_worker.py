"""Times one case in TensorFlow, in a process of its own, and reports as `grapnel bench` does."""

import argparse
import json
import os
import time
from pathlib import Path

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"

import numpy as np
import tensorflow.compat.v1 as tf
from cases import Case
from tensorflow.python.grappler import tf_optimizer


def tensor(name: str) -> str:
    return name if ":" in name else name + ":0"


def time_grappler(graph: tf.Graph, case: Case) -> float:
    """Only the optimizer: reading and writing the file are left out."""
    for name in case.outputs:
        graph.add_to_collection("train_op", graph.get_tensor_by_name(tensor(name)))
    with graph.as_default():
        meta_graph = tf.train.export_meta_graph()
    start = time.perf_counter()
    tf_optimizer.OptimizeGraph(tf.ConfigProto(), meta_graph)
    return (time.perf_counter() - start) * 1e6


def time_runs(graph: tf.Graph, case: Case, threads: int, seconds: float) -> list[float]:
    config = tf.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=1)
    call = tf.Session(graph=graph, config=config).make_callable(
        [tensor(name) for name in case.outputs], [tensor(name) for name in case.inputs]
    )
    feeds = [np.load(file) for file in case.inputs.values()]
    case.check(dict(zip(case.outputs, call(*feeds), strict=True)), "TensorFlow")
    call(*feeds)
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call(*feeds)
        samples.append((time.perf_counter() - start) * 1e6)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("graph", type=Path)
    parser.add_argument("threads", type=int)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--grappler-only", action="store_true")
    args = parser.parse_args()
    case = Case.load(args.case)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.GraphDef.FromString(args.graph.read_bytes()), name="")
    if args.grappler_only:
        samples = [time_grappler(graph, case)]
    else:
        samples = time_runs(graph, case, args.threads, args.seconds)
    print(json.dumps({"median_us": float(np.median(samples))}))


if __name__ == "__main__":
    main()
