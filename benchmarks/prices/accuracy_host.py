"""Prices whole models on this host and times them, in interleaved rounds: tables and a plot.

The models are those that export_architectures.py wrote. A time is what a price stands for, that
on a quiet machine: each round gives the lower decile of its runs, and the rounds their own.
"""

import argparse
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common.predictions import Prediction, draw, print_errors
from benchmarks.common.race import grapnel
from benchmarks.common.report import print_header, print_row
from benchmarks.common.runners import quantized

LEARNED_BATCH, OTHER_BATCHES = 2, (1, 4)
LEARNED_STEP, OTHER_STEPS = (1, 256), ((1, 64), (1, 1000))  # New tokens, and those before them.
PROMPTS = ((32, 0), (256, 0))


@dataclass(frozen=True)
class Trial:
    work: str  # The row of the table that it counts in.
    name: str
    arguments: tuple[str, ...]
    cache: Path  # Its profile chooses the kernels too, so each is timed by itself.

    def ask(self, *command: str) -> Any:
        return grapnel(command[0], *self.arguments, *command[1:], cache=self.cache)


def step_of(decoder: Path, tokens: int, past: int) -> tuple[str, ...]:
    return (str(decoder), "--dim=batch=1", f"--dim=sequence={tokens}", f"--dim=past={past}")


def workloads(args: argparse.Namespace) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    for index, model in enumerate(args.models):
        yield "fp32", model.stem, (str(model),)
        if index % 2 == 0 and not args.no_bf16:
            yield "bf16", model.stem, (str(model), "--precision=bf16")
        if index % 3 == 0:
            feeds = dict(np.load(model.with_suffix(".npz")))
            yield "int8", model.stem, (str(quantized(model, feeds)),)
        if index % 3 == 1:
            yield "training", model.stem, (str(model), "--train", "--optimizer=adam")
    for decoder in args.decoders:
        for tokens, past in (LEARNED_STEP, *OTHER_STEPS, *PROMPTS):
            name = f"{decoder.stem}, {tokens} after {past}"
            yield "language model", name, step_of(decoder, tokens, past)


def learned_trials(args: argparse.Namespace, calibrated: Path, scratch: Path) -> Iterator[Trial]:
    """Each model gets a copy of the profile, to which its layers at one size are added."""
    sizes: dict[Path, list[tuple[str, ...]]] = {
        model: [(str(model), f"--dim=batch={batch}") for batch in (LEARNED_BATCH, *OTHER_BATCHES)]
        for model in args.open_batch
    }
    for decoder in args.decoders:
        sizes[decoder] = [step_of(decoder, *step) for step in (LEARNED_STEP, *OTHER_STEPS)]
    for index, (model, (learned, *others)) in enumerate(sizes.items()):
        cache = shutil.copytree(calibrated, scratch / f"learned{index}")
        grapnel("calibrate", *learned, cache=cache)
        for other in others:
            name = f"{model.stem}, {other[-1].removeprefix('--dim=')}"
            yield Trial("After `calibrate MODEL`, at other sizes", name, other, cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", help="each with its feeds beside it")
    parser.add_argument("--decoders", type=Path, nargs="+", default=[], help="language models")
    parser.add_argument("--open-batch", type=Path, nargs="+", default=[], help="to learn from")
    parser.add_argument("--no-bf16", action="store_true", help="for a host that lacks it")
    parser.add_argument("--profile", type=Path, help="this host's; otherwise it calibrates first")
    parser.add_argument("--only-means", action="store_true", help="leave out each model's row")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--plot", type=Path, default=Path("out/accuracy_host.png"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        caches = {"Calibrated": scratch / "calibrated", "Not calibrated": scratch / "fresh"}
        stored = grapnel(
            "calibrate", *["--seconds=1"] * bool(args.profile), cache=caches["Calibrated"]
        )
        if args.profile:
            shutil.copy(args.profile, stored["path"])
        trials = [
            Trial(f"{state}, {work}", name, arguments, cache)
            for work, name, arguments in workloads(args)
            for state, cache in caches.items()
        ]
        trials += learned_trials(args, caches["Calibrated"], scratch)
        costs = {}
        for trial in trials:
            try:
                costs[trial] = trial.ask("cost")
            except RuntimeError as error:  # Such as a recurrent layer, which has no gradient.
                print(f"{trial.work}: {trial.name} is left out: {str(error).strip()[-150:]}")
        rounds = defaultdict(list)
        for _ in range(args.rounds):
            for trial in costs:
                rounds[trial].append(trial.ask("bench", "--seconds=0.12", "--runs=3"))

    results = defaultdict(list)
    if not args.only_means:
        print_header("Work", "Model", "Price, ms", "Time", "Error", "Error of the peak memory")
    for trial in sorted(costs, key=lambda trial: trial.work):
        time = Prediction.of(costs[trial], [timed["p10_us"] for timed in rounds[trial]])
        results[trial.work].append(time)
        if args.only_means:
            continue
        print_row(
            *(trial.work, trial.name, time.predicted_us / 1e3, time.measured_us / 1e3),
            f"{time.predicted_us / time.measured_us - 1:+.1%}",
            f"{costs[trial]['peak_bytes'] / rounds[trial][0]['held_bytes'] - 1:+.1%}",
        )
    totals = {
        state: [time for work, times in results.items() if work.startswith(state) for time in times]
        for state in caches
    }
    print_errors(results | {state: times for state, times in totals.items() if times})
    learned = {work: times for work, times in results.items() if work.startswith("After")}
    draw({state: times for state, times in (totals | learned).items() if times}, args.plot)


if __name__ == "__main__":
    main()
