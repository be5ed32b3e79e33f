"""Compares predicted times with measured ones that the fit has not seen: tables and a plot."""

import argparse
import tempfile
from pathlib import Path

import accuracy_cards
import accuracy_host
import accuracy_models
import numpy as np
from matplotlib.figure import Figure
from measure import GRAPNEL, print_header, print_row
from predictions import Prediction
from text_graph import report


def draw(results: dict[str, list[Prediction]], path: Path) -> None:
    columns = min(len(results), 4)
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(3.2 * columns, 3.2 * rows), layout="constrained")
    for index, (title, predictions) in enumerate(results.items()):
        panel = figure.add_subplot(rows, columns, index + 1)
        measured = [p.measured_us for p in predictions]
        panel.loglog(
            measured,
            [p.predicted_us for p in predictions],
            ".",
            markersize=2 if len(measured) > 99 else 7,
        )
        panel.loglog(*[[min(measured), max(measured)]] * 2, color="black", linewidth=0.6)
        panel.set(xlabel="measured, µs", ylabel="predicted, µs")
        panel.set_title(f"{title}: {np.mean([p.error for p in predictions]):.1%}", fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="case folders with a batch of 1")
    parser.add_argument("--shapes", type=Path, help="convolutions, in DeepBench's columns")
    parser.add_argument("--timings", type=Path, help="the folder of public GPU timings")
    parser.add_argument("--published", type=Path, help="the folder of whole models' GPU times")
    parser.add_argument("--exports", type=Path, help="those models, from accuracy_exports.py")
    parser.add_argument("--refit", action="store_true", help="write costs/profiles/runtimes.json")
    parser.add_argument("--profile", type=Path, help="this host's; otherwise it calibrates first")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plot", type=Path, default=Path("out/accuracy.png"))
    args = parser.parse_args()
    if not (args.models or args.shapes or args.timings or args.published):
        parser.error("give --models, --shapes, --timings or --published")
    if bool(args.published) != bool(args.exports):
        parser.error("--published and --exports go together")
    results: dict[str, list[Prediction]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        profile = args.profile or Path(scratch, "cpu.json")
        if (args.models or args.shapes) and not args.profile:
            fitted = report([GRAPNEL, "calibrate", "-o", profile])
            print(f"The calibration's halves differ by {fitted['repeatability']:.1%}.")
        if args.models:
            results |= accuracy_host.whole_models(args.models, profile, args.rounds)
        if args.shapes:
            results |= accuracy_host.layers(args.shapes, profile, args.rounds)
        if args.timings:
            results |= accuracy_cards.held_out(args.timings, Path(scratch))
    if args.published:
        priced, kinds = accuracy_models.price(args.published, args.exports)
        results |= accuracy_models.whole_models(priced)
        if args.refit:
            accuracy_models.write_fits(priced, kinds)
    print_header(
        "Work", "cases", "mean error", "median", "largest", "in the interval", "repeats within"
    )
    for title, predictions in results.items():
        errors = [p.error for p in predictions]
        spreads = [p.spread for p in predictions if p.spread is not None]
        print_row(
            title,
            str(len(errors)),
            *(f"{summary(errors):.1%}" for summary in (np.mean, np.median, np.max)),
            f"{np.mean([p.is_inside for p in predictions]):.0%}",
            f"{np.mean(spreads):.1%}" if spreads else "",
        )
    draw(results, args.plot)


if __name__ == "__main__":
    main()
