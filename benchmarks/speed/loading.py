"""The time to load a model and run it once, and the process's peak memory, through Python."""

import argparse
import importlib
import json
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.common import runners
from benchmarks.common.race import Rounds, command_timer
from benchmarks.common.report import Table

PACKAGES = {"Grapnel": "grapnel", "OpenVINO": "openvino", "ONNX Runtime": "onnxruntime"}


def load_and_run(runner: str, model: Path, threads: int) -> None:
    """Importing the package is not timed."""
    importlib.import_module(PACKAGES[runner])
    feeds, start = dict(np.load(model.with_suffix(".npz"))), time.perf_counter()
    runners.in_package(runner, model, threads, feeds)(feeds)
    print(json.dumps({"median_us": 1e6 * (time.perf_counter() - start)}))


def main() -> None:
    parser = runners.race_parser(__doc__, rounds=3, seconds=0)
    parser.add_argument("models", type=Path, nargs="+", help="each with its feeds beside it")
    parser.add_argument("--runner", choices=PACKAGES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.runner:
        return load_and_run(args.runner, args.models[0], args.threads)
    with Table("Model", "Grapnel, ms", *runners.PEERS, "Lead", "MiB, in that order") as table:
        for model in args.models:
            worker = [sys.executable, __file__, model, f"--threads={args.threads}", "--runner"]
            rounds = Rounds({x: command_timer([*worker, x]) for x in PACKAGES}, args.rounds)
            peaks = ", ".join(f"{rounds.peak_mib(name):.0f}" for name in PACKAGES)
            table.add(model.stem, *rounds.result("Grapnel", runners.PEERS), peaks)


if __name__ == "__main__":
    main()
