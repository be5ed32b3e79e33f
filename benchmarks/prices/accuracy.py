"""Compares prices on cards with measured times that the fit has not seen: tables and a plot."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common.predictions import Prediction, draw, print_errors
from benchmarks.prices import accuracy_cards, accuracy_models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timings", type=Path, help="the folder of public GPU timings")
    parser.add_argument("--published", type=Path, help="the folder of whole models' GPU times")
    parser.add_argument("--exports", type=Path, help="those models, from accuracy_exports.py")
    parser.add_argument("--refit", action="store_true", help="write costs/profiles/runtimes.json")
    parser.add_argument("--plot", type=Path, default=Path("out/accuracy.png"))
    args = parser.parse_args()
    if not (args.timings or args.published):
        parser.error("give --timings or --published")
    if bool(args.published) != bool(args.exports):
        parser.error("--published and --exports go together")
    results: dict[str, list[Prediction]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        if args.timings:
            results |= accuracy_cards.held_out(args.timings, Path(scratch))
    if args.published:
        priced, kinds = accuracy_models.price(args.published, args.exports)
        results |= accuracy_models.whole_models(priced, kinds)
        if args.refit:
            accuracy_models.write_fits(priced, kinds)
    print_errors(results)
    draw(results, args.plot)


if __name__ == "__main__":
    main()
