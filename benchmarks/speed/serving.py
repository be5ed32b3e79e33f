"""Serves requests of mixed lengths to a text encoder, in Grapnel's package and in ONNX Runtime."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common.race import Rounds, command_timer
from benchmarks.common.report import Table

REQUESTS, SHORTEST, LONGEST = 60, 8, 128
Runner = Callable[[dict[str, Any]], Any]


def load_grapnel(args: argparse.Namespace) -> tuple[list[str], Runner]:
    import grapnel

    model = grapnel.Model(args.model)
    session = grapnel.Session(model, threads=args.threads)
    return [x.name for x in model.inputs], lambda feeds: next(iter(session.run(feeds).values()))


def load_onnxruntime(args: argparse.Namespace) -> tuple[list[str], Runner]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = args.threads, 1
    session = onnxruntime.InferenceSession(args.model, options)
    return [x.name for x in session.get_inputs()], lambda feeds: session.run(None, feeds)[0]


RUNNERS = {"Grapnel": load_grapnel, "ONNX Runtime": load_onnxruntime}


def serve(args: argparse.Namespace) -> dict[str, float]:
    """Each request is made twice. Only the first counts toward the total."""
    inputs, run = RUNNERS[args.runner](args)
    random = np.random.default_rng(0)

    def request(length: int) -> dict[str, Any]:
        tokens = random.integers(0, 1000, (1, length))
        return {
            name: tokens if "input" in name else np.full_like(tokens, "mask" in name)
            for name in inputs
        }

    def seconds(feeds: dict[str, Any]) -> float:
        start = time.perf_counter()
        run(feeds)
        return time.perf_counter() - start

    # The first request packs the weights, which the peer does as it loads.
    np.save(Path(args.results) / f"{args.runner}.npy", run(request(SHORTEST - 1)))
    lengths = random.permutation(np.arange(SHORTEST, LONGEST + 1))[:REQUESTS]
    pairs = [(seconds(feeds), seconds(feeds)) for feeds in map(request, lengths)]
    first, repeated = (sum(times) for times in zip(*pairs, strict=True))
    return {"median_us": first * 1e6, "first_over_repeated": first / repeated}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an ONNX encoder that takes token ids and a mask")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runner", choices=RUNNERS, help=argparse.SUPPRESS)
    parser.add_argument("--results", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.runner:
        print(json.dumps(serve(args)))
        return
    with tempfile.TemporaryDirectory() as results:
        worker = [
            sys.executable,
            __file__,
            args.model,
            f"--threads={args.threads}",
            f"--results={results}",
        ]
        rounds = Rounds({x: command_timer([*worker, "--runner", x]) for x in RUNNERS}, args.rounds)
        ours, theirs = (np.load(Path(results) / f"{name}.npy") for name in RUNNERS)
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())
    titles = ("Requests", "Grapnel, ms", "ONNX Runtime", "Lead")
    with Table(*titles, "First over repeated, for each", "MiB") as table:
        table.add(
            str(REQUESTS),
            *rounds.result("Grapnel", ["ONNX Runtime"]),
            ", ".join(f"{rounds.reported(name, 'first_over_repeated'):.2f}" for name in RUNNERS),
            ", ".join(f"{rounds.peak_mib(name):.0f}" for name in RUNNERS),
        )


if __name__ == "__main__":
    main()
