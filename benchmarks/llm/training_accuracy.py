"""Compares sharded training steps' prices with published runs that the fit has not seen."""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.llm.training_fit import FRAMEWORKS, Fitter, write_fits
from benchmarks.llm.training_runs import (
    COLUMNS,
    FIRST_PEAK,
    FITS,
    GIB,
    PEAK,
    TIME,
    Floats,
    Pricer,
    Run,
    read_runs,
)

ROOT = Path(__file__).parents[2]
# Each score's title, its table and its column.
SCORES = [
    ("MosaicML's FSDP, bf16", "mosaic", TIME),
    ("Calculon's Megatron steps", "calculon", TIME),
    ("Megatron, 2024", "megatron", TIME),
    ("torchtitan", "torchtitan", TIME),
    ("NeMo on the H100", "nemo", TIME),
    ("torchtitan's memory", "torchtitan", PEAK),
    ("nanotron's memory, fullest card", "nanotron", PEAK),
    ("nanotron's memory, first card", "nanotron", FIRST_PEAK),
]


def held_out(runs: Sequence[Run], fitters: Sequence[Fitter]) -> Floats:
    prices = np.full((len(runs), COLUMNS), np.nan)
    for fitter in fitters:
        for model in sorted({runs[row].model for row in fitter.own}):
            rows = fitter.own[[runs[row].model == model for row in fitter.own]]
            prices[rows] = fitter.pricer.prices(rows, fitter.fit(without_model=model))
    return prices


def points_of(runs: Sequence[Run], prices: Floats, table: str, column: int) -> Floats:
    """The measured and the predicted values, in seconds or GiB. A refused run is predicted as 0."""
    pairs = [
        (run.time_us if column == TIME else run.peak_bytes, price[column])
        for run, price in zip(runs, np.nan_to_num(prices), strict=True)
        if run.table == table
    ]
    points: Floats = np.array(pairs) / (1e6 if column == TIME else GIB)
    points = points[~np.isnan(points[:, 0])]
    return points.T


def errors_of(points: Floats) -> Floats:
    errors: Floats = np.abs(points[1] / points[0] - 1)
    return errors


def regrets_of(runs: Sequence[Run], prices: Floats) -> Floats:
    """For each of nanotron's models and counts of cards: its pick's time over the best one's."""
    groups = defaultdict(list)
    for run, price in zip(runs, np.nan_to_num(prices, nan=np.inf), strict=True):
        if run.table == "nanotron":
            groups[run.model, run.gpus].append((price[FITS] != 1, price[TIME], run.time_us))
    return np.array([min(group)[2] / min(time for *_, time in group) for group in groups.values()])


def print_table(runs: Sequence[Run], results: Mapping[str, Floats]) -> None:
    def print_row(title: str, count: int, cells: Sequence[str]) -> None:
        print(f"| {title} | {count} |", " | ".join(cells), "|")

    def print_errors(title: str, errors: Sequence[Floats]) -> None:
        print_row(title, len(errors[0]), [f"{np.mean(e):.1%} ({np.median(e):.1%})" for e in errors])

    print("| Mean error (median) | Runs |", " | ".join(results), "|")
    print("|---|--:|" + "--:|" * len(results))
    for title, table, column in SCORES:
        errors = [errors_of(points_of(runs, each, table, column)) for each in results.values()]
        print_errors(title, errors)
    for table in dict.fromkeys(table for _, table, _ in SCORES):
        own = np.array([run.table == table for run in runs])
        counts = [str(np.sum(each[own, FITS] == 1)) for each in results.values()]
        print_row(f"Said to fit: {table}", own.sum(), counts)
    regrets = [regrets_of(runs, each) for each in results.values()]
    cells = [str(np.sum(each <= 1.1)) for each in regrets]
    print_row("nanotron's groups whose pick is within 10% of the best", len(regrets[0]), cells)


def draw(runs: Sequence[Run], prices: Floats, path: Path) -> None:
    figure = Figure(figsize=(10.5, 10), layout="constrained")
    *panels, last = figure.subplots(3, 3).flat
    for panel, (title, table, column) in zip(panels, SCORES, strict=True):
        points = points_of(runs, prices, table, column)
        ends, unit = [points[0].min(), points[0].max()], "s" if column == TIME else "GiB"
        panel.loglog(*points, ".", markersize=2 if table == "nanotron" else 6)
        panel.loglog(ends, ends, color="black", linewidth=0.6)
        panel.set(xlabel=f"measured, {unit}", ylabel=f"predicted, {unit}")
        panel.set_title(f"{title}: {np.mean(errors_of(points)):.1%}", fontsize=10)
    regrets = np.sort(regrets_of(runs, prices))
    last.bar(range(len(regrets)), 100 * (regrets - 1))
    last.axhline(10, color="black", linewidth=0.6)
    last.set(xlabel="nanotron's groups", ylabel="the pick's time over the best, %", yscale="symlog")
    figure.suptitle("Each run is priced by a fit that saw no run of its model")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder of published runs, with models.csv")
    parser.add_argument("--refit", action="store_true", help="write the built-in fits")
    parser.add_argument("--plot", type=Path, default=Path("out/training_accuracy.png"))
    parser.add_argument(
        "--program", type=Path, default=ROOT / "bazel-bin/benchmarks/llm/training_prices"
    )
    args = parser.parse_args()
    runs = read_runs(args.runs)
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Pricer(args.program, runs, args.runs, Path(scratch))) as pricer,
    ):
        fitters = {framework: Fitter(runs, pricer, framework) for framework in FRAMEWORKS}
        results = {
            "Model left out": held_out(runs, list(fitters.values())),
            "As built": pricer.prices(np.arange(len(runs))),
        }
        if args.refit:
            write_fits({name: fitter.fit() for name, fitter in fitters.items()}, pricer.terms)
    for row, reason in pricer.refusals.items():
        print(f"{runs[row].model} in {runs[row].parallel}: {reason}")
    print_table(runs, results)
    draw(runs, results["Model left out"], args.plot)


if __name__ == "__main__":
    main()
