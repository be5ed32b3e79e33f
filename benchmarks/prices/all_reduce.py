"""Fits the all-reduce times that `--gpus` uses, and scores them on sizes that were left out."""

import argparse
import csv
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np

CARDS = {
    "a100_sxm": "A100 SXM",
    "b200_sxm": "B200",
    "h100_sxm": "H100",
    "h200_sxm": "H200",
    "l40s": "L40S",
}
SIZES = [512 << power for power in range(21)]
TABLE = Path(__file__).parents[2] / "distributed/all_reduce_times.inc"

Times = dict[int, list[float]]


def predicted(times: Times, size: int) -> float:
    """As data_parallel.cc does, from the medians of the sizes that it has."""
    sizes = sorted(times)
    medians = [statistics.median(times[known]) for known in sizes]
    beyond = max(size / sizes[-1], 1)
    return beyond * float(np.exp(np.interp(np.log(size), np.log(sizes), np.log(medians))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", type=Path, help="AIConfigurator's NCCL table")
    parser.add_argument("--refit", action="store_true", help=f"rewrite {TABLE.name}")
    arguments = parser.parse_args()
    curves: dict[tuple[str, int], Times] = defaultdict(lambda: defaultdict(list))
    with arguments.timings.open() as file:
        for row in csv.DictReader(file):
            if row["op"] == "all_reduce" and row["device"] in CARDS:
                times = curves[CARDS[row["device"]], int(row["gpus"])]
                times[int(row["bytes"])].append(float(row["time_us"]))
    errors: dict[str, list[float]] = defaultdict(list)
    for (card, _), times in curves.items():
        for size, measured in times.items():
            guess = predicted({other: us for other, us in times.items() if other != size}, size)
            for name in (card, "all"):
                errors[name] += [abs(guess / us - 1) for us in measured]
    for name, found in sorted(errors.items()):
        print(f"{name:9} {len(found):5} rows, mean error {statistics.mean(found):.1%}")
    if arguments.refit:
        credit = "from AIConfigurator's measurements (Apache-2.0)"
        lines = [f"// Written by benchmarks/prices/all_reduce.py, {credit}."]
        for (card, gpus), times in sorted(curves.items()):
            listed = ", ".join(f"{predicted(times, size):.1f}" for size in SIZES)
            lines.append(f'{{"{card}", {gpus}, {{{listed}}}}},')
        TABLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
