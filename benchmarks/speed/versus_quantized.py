"""Quantizes the models that export_classifiers.py wrote, beside ONNX Runtime's quantize_static.

Grapnel runs its own file, and the peers run theirs. Both files are scored in ONNX Runtime.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import runners
from benchmarks.common.race import Rounds, call_timer, grapnel, grapnel_timer
from benchmarks.common.report import Cell, Table
from benchmarks.common.runners import Arrays

CALIBRATING = 32  # The other samples are only scored.


def agreement(model: Path, runs: list[Arrays], expected: Any) -> str:
    """The scores' error over their standard deviation, and how often the top class is the same."""
    run = runners.in_onnxruntime(model, 2)
    scores = np.concatenate([run(feeds)[0] for feeds in runs])
    error = runners.rms_error(scores, expected) / expected.std()
    return f"{error:.2f}, {np.mean(scores.argmax(-1) == expected.argmax(-1)):.0%}"


def race(model: Path, bound: str, folder: Path, args: argparse.Namespace) -> list[Cell]:
    samples = dict(np.load(model.with_suffix(".npz")))
    count = len(next(iter(samples.values())))
    runs = [{name: x[i : i + 1] for name, x in samples.items()} for i in range(count)]
    ours, theirs = folder / "ours.onnx", folder / f"{model.stem}.onnx"
    data, threads = folder / "data.npz", f"--threads={args.threads}"
    np.savez(data, **{name: x[:CALIBRATING] for name, x in samples.items()})
    report = grapnel("quantize", model, "-o", ours, "--data", data, threads, f"--max-error={bound}")
    if not theirs.exists():
        runners.quantize_in_onnxruntime(model, theirs, runs[:CALIBRATING])
    in_floats = runners.in_onnxruntime(model, args.threads)
    expected = np.concatenate([in_floats(feeds)[0] for feeds in runs[CALIBRATING:]])

    feeds = runs[-1]
    timers = {"Grapnel": grapnel_timer(ours, *runners.feed_flags(feeds, folder), threads)}
    for name, run in runners.in_peers(theirs, args.threads, feeds).items():
        timers[name] = call_timer(run, feeds)
    return [
        f"{report['quantized_layers']} of {len(report['layers'])}",
        *Rounds(timers, args.rounds, args.seconds).result("Grapnel", runners.PEERS),
        *(agreement(file, runs[CALIBRATING:], expected) for file in (ours, theirs)),
    ]


def main() -> None:
    parser = runners.race_parser(__doc__, rounds=5, seconds=0.1)
    parser.add_argument("models", type=Path, nargs="+", help="each with its samples beside it")
    parser.add_argument("--max-error", default="0.1", help="as `quantize` has it by default")
    args = parser.parse_args()
    titles = ("Model", "Layers in int8", "Grapnel, ms", *runners.PEERS, "Lead")
    with (
        tempfile.TemporaryDirectory() as work,
        Table(*titles, "Error, same class", "The peers'") as table,
    ):
        for model in args.models:
            table.add(model.stem, *race(model, args.max_error, Path(work), args))


if __name__ == "__main__":
    main()
