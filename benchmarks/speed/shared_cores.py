"""Runs several services of two threads each on the same two cores, in Grapnel and in its peers."""

import argparse
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import Barrier
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common.measure import print_header, print_row
from benchmarks.common.onnx_runners import (
    Arrays,
    Runner,
    in_onnxruntime,
    in_openvino,
    largest_error,
)

THREADS, IDLE_SECONDS, MOST_SECONDS_TO_LOAD = 2, 0.5, 120
RUNNERS = ["Grapnel", "OpenVINO", "ONNX Runtime"]


def load(runner: str, args: argparse.Namespace, feeds: Arrays) -> Runner:
    if runner == "OpenVINO":
        return in_openvino(args.model, THREADS, feeds)
    if runner == "ONNX Runtime":
        return in_onnxruntime(args.model, THREADS)
    import grapnel

    session = grapnel.Session(grapnel.Model(args.model), threads=THREADS)
    return lambda feeds: list(session.run(feeds).values())


class Served(NamedTuple):
    seconds: list[float]  # Of each request.
    idle_share: float  # Of one core, which the service used after its last request.
    outputs: list[Any]


def serve(runner: str, args: argparse.Namespace, start: Barrier) -> Served:
    feeds = dict(np.load(args.feeds))
    run = load(runner, args, feeds)
    outputs = [np.array(output) for output in run(feeds)]
    start.wait(MOST_SECONDS_TO_LOAD)
    end, seconds = time.perf_counter() + args.seconds, []
    while (before := time.perf_counter()) < end:
        run(feeds)
        seconds.append(time.perf_counter() - before)
    used = time.process_time()
    time.sleep(IDLE_SECONDS)
    return Served(seconds, (time.process_time() - used) / IDLE_SECONDS, outputs)


def run_services(runner: str, count: int, args: argparse.Namespace) -> list[Served]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as services:
        start = manager.Barrier(count)
        futures = [services.submit(serve, runner, args, start) for _ in range(count)]
        return [future.result() for future in futures]


def figures(services: list[Served]) -> tuple[float, float, float]:
    """Requests a second in all, their 95th percentile in ms, and a core's percentage when idle."""
    return (
        sum(len(served.seconds) / sum(served.seconds) for served in services),
        1e3 * float(np.percentile([s for served in services for s in served.seconds], 95)),
        100 * max(served.idle_share for served in services),
    )


def compare(count: int, args: argparse.Namespace) -> None:
    rounds: dict[str, list[list[Served]]] = {runner: [] for runner in RUNNERS}
    for index in range(args.rounds):
        for runner in RUNNERS[:: -1 if index % 2 else 1]:
            rounds[runner].append(run_services(runner, count, args))
    ours, theirs = (rounds[runner][0][0].outputs for runner in ("Grapnel", "ONNX Runtime"))
    if (error := largest_error(ours, theirs)) > 1e-4:
        raise RuntimeError(f"Grapnel differs from ONNX Runtime by {error:.1e}")
    for runner in RUNNERS:
        columns = zip(*map(figures, rounds[runner]), strict=True)
        print_row(runner, str(count), *map(statistics.median, columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX model")
    parser.add_argument("feeds", type=Path, help="an .npz file with one request's inputs")
    parser.add_argument("--services", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    print_header("Runner", "Services", "Requests a second", "95th percentile, ms", "Idle, %")
    for count in args.services:
        compare(count, args)


if __name__ == "__main__":
    main()
