"""Predicted times beside their measurements: a table of their errors, and a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common.report import print_header, print_row


@dataclass(frozen=True)
class Prediction:
    predicted_us: float
    measured_us: float
    is_inside: bool
    spread: float | None  # Between the even rounds and the odd ones.

    @staticmethod
    def of(cost: Mapping[str, float], rounds_us: Sequence[float]) -> "Prediction":
        """The measurement is the lower decile of the rounds."""
        measured = float(np.quantile(rounds_us, 0.1))
        halves = [np.quantile(rounds_us[i::2], 0.1) for i in range(min(2, len(rounds_us)))]
        return Prediction(
            cost["time_us"],
            measured,
            cost["low_us"] <= measured <= cost["high_us"],
            float(abs(halves[0] / halves[1] - 1)) if len(halves) == 2 else None,
        )

    @property
    def error(self) -> float:
        return abs(self.predicted_us / self.measured_us - 1)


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
        panel.set_title(f"{title}\n{np.mean([p.error for p in predictions]):.1%} off", fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def print_errors(results: dict[str, list[Prediction]]) -> None:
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
