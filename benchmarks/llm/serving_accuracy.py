"""Compares `grapnel capacity` with published runs that its fit has not seen: a table and a plot."""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.llm.serving_fit import Fitter, use_as_cpp, write_fit
from benchmarks.llm.serving_runs import (
    DURATION,
    FIRST_TOKEN,
    PER_TOKEN,
    SERVERS,
    Flags,
    Floats,
    Run,
    Simulator,
    chip_of,
    is_impossible,
    read_runs,
)

ROOT = Path(__file__).parents[2]
# Each score's title, its tables and its time.
SCORES = [
    ("Serving, each token", ["serving"], PER_TOKEN),
    ("Serving, first token", ["serving"], FIRST_TOKEN),
    ("Fixed batches", ["argonne", "static"], DURATION),
    ("Fixed batches, Argonne's", ["argonne"], DURATION),
    ("Fixed batches, TensorRT-LLM's", ["static"], DURATION),
    ("Peak throughput", ["peak"], DURATION),
]


def shape_of(run: Run) -> str:
    """Releases of Llama 3 have the same shapes, so they are left out together."""
    return run.model.replace("-3.1-", "-3-").replace("-3.3-", "-3-")


def held_out(
    runs: Sequence[Run], fitters: Sequence[Fitter], fold_of: Callable[[Run], str]
) -> Floats:
    folds = np.array([fold_of(run) for run in runs])
    times = np.zeros((len(runs), 3))
    for fitter in fitters:
        for fold in np.unique(folds[fitter.in_use]):
            left_out = fitter.in_use & (folds == fold)
            times[left_out] = fitter.simulator.times(left_out, fitter.fit(folds != fold))
    return times


def fitters_of(runs: Sequence[Run], simulator: Simulator) -> list[Fitter]:
    return [Fitter(runs, simulator, is_online) for is_online in (False, True)]


def rows_of(runs: Sequence[Run], tables: Sequence[str]) -> Flags:
    return np.array([run.table in tables for run in runs])


def errors_of(runs: Sequence[Run], times: Floats, tables: Sequence[str], metric: int) -> Floats:
    """A run that is said not to fit is wholly wrong. Peak runs are scored by their throughput."""
    ratios = (times / [run.measured_us for run in runs])[rows_of(runs, tables), metric]
    if "peak" in tables:
        ratios[ratios > 0] **= -1
    errors: Floats = np.abs(ratios - 1)
    return errors


def print_table(runs: Sequence[Run], results: dict[str, Floats]) -> None:
    print("| Mean error (median) | Runs |", " | ".join(results), "|")
    print("|---|--:|" + "--:|" * len(results))
    for title, tables, metric in SCORES:
        errors = [errors_of(runs, times, tables, metric) for times in results.values()]
        cells = [f"{np.mean(each):.1%} ({np.median(each):.1%})" for each in errors]
        print(f"| {title} | {len(errors[0])} |", " | ".join(cells), "|")
    for name, times in results.items():
        print(f"{name}: {np.sum(times[:, DURATION] == 0)} runs are said not to fit")


def draw(runs: Sequence[Run], results: dict[str, Floats], path: Path) -> None:
    scores = [score for score in SCORES if "'" not in score[0]]
    figure = Figure(figsize=(3.4 * len(scores), 3.4 * len(results)), layout="constrained")
    panels = figure.subplots(len(results), len(scores), squeeze=False)
    measured = np.array([run.measured_us for run in runs]) / 1e3
    for row, (name, times) in zip(panels, results.items(), strict=True):
        for panel, (title, tables, metric) in zip(row, scores, strict=True):
            chosen = rows_of(runs, tables)
            for server in sorted({run.server for run in runs if run.table in tables}):
                own = chosen & [run.server == server for run in runs]
                color = {"vllm": "C0", "trtllm": "C2", "sglang": "C1"}[server]
                points = measured[own, metric], times[own, metric] / 1e3
                panel.loglog(*points, ".", markersize=3, color=color, label=server)
            ends = [measured[chosen, metric].min(), measured[chosen, metric].max()]
            panel.loglog(ends, ends, color="black", linewidth=0.6)
            panel.set(xlabel="measured, ms", ylabel="predicted, ms")
            error = np.mean(errors_of(runs, times, tables, metric))
            panel.set_title(f"{title}: {error:.1%}\n{name}", fontsize=9)
            panel.legend(fontsize=7)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def ranges_of(runs: Sequence[Run], unseen: Floats, chosen: Flags) -> Floats:
    """For the first token, each token and the request, the ends of nine ratios in ten."""
    real, priced = np.array([run.measured_us for run in runs])[chosen], unseen[chosen]
    if np.isnan(real[0, FIRST_TOKEN]):  # A batch was only timed as a whole.
        real, priced = real[:, [DURATION] * 3], priced[:, [DURATION] * 3]
    else:
        steps = np.array([run.output_tokens - 1 for run in runs])[chosen]
        for times in (real, priced):
            times[:, DURATION] = times[:, FIRST_TOKEN] + steps * times[:, PER_TOKEN]
    ends: Floats = np.quantile(real / priced, [0.05, 0.95], axis=0).T
    # With one model, the fit saw no run of this server, so the side that it errs on means nothing.
    if len({shape_of(run) for run, is_chosen in zip(runs, chosen, strict=True) if is_chosen}) == 1:
        ends = np.exp(np.outer(np.quantile(np.abs(np.log(real / priced)), 0.9, axis=0), [-1, 1]))
    return ends


def refit(runs: Sequence[Run], fitters: Sequence[Fitter], unseen: Floats) -> None:
    """The constants come from all the runs, and the intervals from the models left out."""
    lines = []
    for name, fitter in zip(("batch", "online"), fitters, strict=True):
        answered = fitter.in_use & (unseen[:, DURATION] > 0)
        by_server = [answered & (fitter.servers == i) for i in range(len(SERVERS))]
        ranges = [ranges_of(runs, unseen, own if own.any() else answered) for own in by_server]
        lines += use_as_cpp(name, fitter.fit(np.ones(len(runs), bool)), ranges)
    write_fit(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder of published runs, with models.csv")
    parser.add_argument("--refit", action="store_true", help="write the built-in constants")
    parser.add_argument("--plot", type=Path, default=Path("out/serving_accuracy.png"))
    parser.add_argument("--programs", type=Path, default=ROOT / "bazel-bin/benchmarks/llm")
    parser.add_argument("--prices", type=Path, help="keep the step prices here, and use them again")
    parser.add_argument(
        "--without-cards", type=Path, help="the folder of fits that benchmarks/cards/left_out wrote"
    )
    args = parser.parse_args()
    published = read_runs(args.runs)
    runs = [run for run in published if not is_impossible(run)]
    print(f"{len(published) - len(runs)} runs are quicker than is possible, and are not scored.\n")
    with tempfile.TemporaryDirectory() as scratch:
        kept = args.prices or Path(scratch)
        with closing(Simulator(args.programs, runs, args.runs, kept / "built_in")) as simulator:
            fitters = fitters_of(runs, simulator)
            results = {"Model left out": held_out(runs, fitters, shape_of)}
            every = np.ones(len(runs), bool)
            seen = {
                "As built": simulator.times(every),
                "As built, steps as run": simulator.times(every, as_run=True),
            }
            if args.refit:
                refit(runs, fitters, results["Model left out"])
        if fits := args.without_cards:
            sheets = Simulator(args.programs, runs, args.runs, kept / "data_sheets", fits)
            with closing(sheets):
                results["Card left out"] = held_out(runs, fitters_of(runs, sheets), chip_of)
    print_table(runs, results | seen)
    draw(runs, results, args.plot)


if __name__ == "__main__":
    main()
