"""Runs several services of two threads each on the same two cores, in Grapnel and in its peers."""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import runners
from benchmarks.common.race import Rounds, Sample
from benchmarks.common.report import Table

THREADS, IDLE_SECONDS, MOST_SECONDS_TO_LOAD = 2, 0.5, 120
RUNNERS = ["Grapnel", *runners.PEERS]


class Served(NamedTuple):
    seconds: list[float]  # Of each request.
    idle_share: float  # Of one core, which the service used after its last request.
    outputs: list[Any]


def serve(runner: str, args: argparse.Namespace, start: Barrier) -> Served:
    feeds = dict(np.load(args.model.with_suffix(".npz")))
    run = runners.in_package(runner, args.model, THREADS, feeds)
    outputs = [np.array(output) for output in run(feeds)]
    start.wait(MOST_SECONDS_TO_LOAD)
    end, seconds = time.perf_counter() + args.seconds, []
    while (before := time.perf_counter()) < end:
        run(feeds)
        seconds.append(time.perf_counter() - before)
    used = time.process_time()
    time.sleep(IDLE_SECONDS)
    return Served(seconds, (time.process_time() - used) / IDLE_SECONDS, outputs)


def run_services(runner: str, count: int, args: argparse.Namespace, _: float) -> Sample:
    """Its time is that between two answers, from any of the services."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        start = manager.Barrier(count)
        futures = [pool.submit(serve, runner, args, start) for _ in range(count)]
        services = [future.result() for future in futures]
    if (error := runners.largest_error(services[0].outputs, args.expected)) > 1e-4:
        raise RuntimeError(f"{runner} differs from ONNX Runtime by {error:.1e}")
    report = {
        "slow_ms": 1e3 * np.percentile([s for served in services for s in served.seconds], 95),
        "idle": max(served.idle_share for served in services),
    }
    rate = sum(len(served.seconds) / sum(served.seconds) for served in services)
    return Sample(1e3 / rate, report=report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX model, with its feeds beside it")
    parser.add_argument("--services", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    feeds = dict(np.load(args.model.with_suffix(".npz")))
    args.expected = runners.in_onnxruntime(args.model, THREADS)(feeds)
    titles = ("Services", "Grapnel, ms", *runners.PEERS, "Lead")
    with Table(*titles, "95th percentiles, ms", "Grapnel when idle") as table:
        for count in args.services:
            rounds = Rounds(
                {x: partial(run_services, x, count, args) for x in RUNNERS}, args.rounds
            )
            table.add(
                str(count),
                *rounds.result("Grapnel", runners.PEERS),
                ", ".join(f"{rounds.reported(name, 'slow_ms'):.0f}" for name in RUNNERS),
                f"{rounds.reported('Grapnel', 'idle'):.1%} of a core",
            )


if __name__ == "__main__":
    main()
