"""Prices whole models on cards, and scores each by a fit that left out its family, or its card."""

import functools
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common.predictions import Prediction
from benchmarks.common.race import GRAPNEL
from benchmarks.prices.accuracy_published import Run, published_runs
from benchmarks.prices.accuracy_runtime_fit import (
    DISPATCH_US,
    Priced,
    Vector,
    fit_runtime,
    held_out,
    overlapped,
)

COSTS = Path(__file__).parents[2] / "costs"
FITS = COSTS / "profiles/runtimes.json"
# Hosts differ by this much, so a smaller lead of the card may be none.
CLEAR_LEAD = 2
# The errors of fewer families say too little, so the runtime's other precisions then join them.
LEAST_FAMILIES = 4
# As in costs/gpu/runtime_fit.cc, for a card on which no model was timed.
SPREAD_OF_CARDS = 0.15


def model_of(card: str) -> str:
    return str(json.loads((COSTS / f"cards/{card}.json").read_text())["card"]["model"])


def reports_of(runs: Sequence[Run], models: Path) -> Iterator[tuple[Run, dict[str, Any]]]:
    """Leaves out the runs whose model could not be exported, or has an op that is not known."""
    groups = defaultdict(list)
    for run in runs:
        if (models / run.file).exists():
            groups[(models / run.file).resolve(), run.runtime, run.batch, run.trains].append(run)
    queries = [
        {
            "compare": str(file),
            "runtime": runtime,
            "dims": {"batch": batch},
            "devices": sorted({run.card for run in members}),
            "precisions": sorted({run.precision for run in members}),
            "train": trains,
        }
        for (file, runtime, batch, trains), members in groups.items()
    ]
    lines = "\n".join(map(json.dumps, queries))
    done = subprocess.run(
        [GRAPNEL, "query"], input=lines, capture_output=True, text=True, check=True
    )
    for members, line in zip(groups.values(), done.stdout.splitlines(), strict=True):
        reply = json.loads(line)
        if "error" in reply or reply["runs"][0]["lower_bound"]:
            why = reply.get("error", "an op is unknown")
            print(f"{members[0].model} is left out: {why}", file=sys.stderr)
            continue
        reports = {(report["device"], report["precision"]): report for report in reply["runs"]}
        yield from ((run, reports[run.card, run.precision]) for run in members)


def price(tables: Path, models: Path) -> tuple[list[Priced], list[str]]:
    """Takes the built-in fits out of each price again. Also gives the kinds of kernels."""
    fits = {(f["runtime"], f["tensor_cores"]): f for f in json.loads(FITS.read_text())["fits"]}
    priced, kinds = [], []
    for run, report in reports_of(published_runs(tables), models):
        parts, fit = report["run"], fits[run.key]
        kinds = sorted(parts["kernel_us"])
        card = fit.get("cards", {}).get(model_of(run.card), 1)
        times = [parts["kernel_us"][k] / fit.get("factors", {}).get(k, 1) / card for k in kinds]
        priced.append(Priced(run, np.array(times), parts["launches"], parts["dispatches"]))
    return priced, kinds


class Errors:
    """What is left when each run is priced by a fit that left out its `family`, or its `card`."""

    def __init__(self, priced: Sequence[Priced], by: str, kinds: Sequence[str]) -> None:
        self.runs = [entry.run for entry in priced]
        self.card_us, self.host_us = held_out(priced, by, kinds)
        self.predicted_us = overlapped(self.card_us, self.host_us)
        self.ratios = np.array([run.time_us for run in self.runs]) / self.predicted_us
        self.by = by

    def intervals(
        self, key: tuple[str, bool], by: str = "family", without: str = ""
    ) -> tuple[float, ...]:
        """The card's two ends and the host's, from runs that were fitted. Each comes from those in
        which that side clearly sets the pace. All runtimes dispatch on the same hosts."""
        usable = np.array([run.is_fitted and getattr(run, by) != without for run in self.runs])
        on_card = usable & (self.card_us > CLEAR_LEAD * self.host_us)
        peers = on_card & np.array([run.key == key for run in self.runs])
        if len({run.family for run in compress(self.runs, peers)}) < LEAST_FAMILIES:
            peers = on_card & np.array([run.runtime == key[0] for run in self.runs])
        # Few families were timed at so small a batch, so their errors count in both directions.
        on_host = self.ratios[usable & (self.host_us > self.card_us)]
        return *interval_of(self.ratios[peers]), *interval_of(np.append(on_host, 1 / on_host))

    def scored(self, of_families: "Errors") -> Iterator[Prediction]:
        """A run's interval comes from the errors by family, without its own family or card."""
        intervals = functools.cache(of_families.intervals)
        for i, run in enumerate(self.runs):
            ends = np.array(intervals(run.key, self.by, getattr(run, self.by)))
            if self.by == "card":
                ends[:2] = np.exp(np.hypot(np.log(ends[:2]), SPREAD_OF_CARDS) * [-1, 1])
            low, high = overlapped(self.card_us[i] * ends[:2], self.host_us[i] * ends[2:])
            yield Prediction(self.predicted_us[i], run.time_us, low <= run.time_us <= high, None)


def interval_of(ratios: Vector) -> tuple[float, float]:
    low, high = np.quantile(ratios, [0.05, 0.95]) if len(ratios) else (0.5, 2)
    return min(float(low), 1), max(float(high), 1)


def whole_models(priced: Sequence[Priced], kinds: Sequence[str]) -> dict[str, list[Prediction]]:
    results = defaultdict(list)
    of_families = Errors(priced, "family", kinds)
    for errors in (of_families, Errors(priced, "card", kinds)):
        by = errors.by
        for run, prediction in zip(errors.runs, errors.scored(of_families), strict=True):
            if not run.is_sealed:
                results[f"{run.table}, {run.runtime}, by {by}"].append(prediction)
            elif by == "family":
                results[f"{run.table}, {run.runtime}, sealed"].append(prediction)
            if run.is_fitted:
                results[f"All, {run.runtime}, by {by}"].append(prediction)
            if run.rival_us and by == "family":
                rival = Prediction(run.rival_us, run.time_us, False, None)
                results[f"{run.table}, {run.runtime}, its own"].append(rival)
    return dict(sorted(results.items()))


def write_fits(priced: Sequence[Priced], kinds: Sequence[str]) -> None:
    """The intervals are those of the families that were left out."""
    priced = [p for p in priced if p.run.is_fitted]
    errors = Errors(priced, "family", kinds)
    fits = []
    for key in ((runtime, cores) for runtime in DISPATCH_US for cores in (False, True)):
        fit = fit_runtime([p for p in priced if p.run.key == key], key[0], kinds)
        *factors, gap_us, dispatch_us = fit.numbers.round(3).tolist()
        ends = np.round(errors.intervals(key), 3).tolist()
        fits.append(
            {
                "runtime": key[0],
                "tensor_cores": key[1],
                "factors": dict(zip(kinds, factors[: len(kinds)], strict=True)),
                "cards": dict(zip(map(model_of, fit.cards), factors[len(kinds) :], strict=True)),
                "gap_us": gap_us,
                "dispatch_us": dispatch_us,
                **dict(zip(("low", "high", "host_low", "host_high"), ends, strict=True)),
            }
        )
    FITS.write_text(json.dumps({"fits": fits}, indent=1) + "\n")
