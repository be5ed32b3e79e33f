"""Prices whole models on cards, and scores each by a fit that left out its family, or its card."""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from accuracy_published import Run, published_runs
from accuracy_runtime_fit import DISPATCH_US, Priced, Vector, fit_runtime, held_out
from measure import GRAPNEL
from predictions import Prediction

COSTS = Path(__file__).parent.parent / "costs"
FITS = COSTS / "profiles/runtimes.json"


def model_of(card: str) -> str:
    return str(json.loads((COSTS / f"cards/{card}.json").read_text())["card"]["model"])


def reports_of(runs: Sequence[Run], models: Path) -> Iterator[tuple[Run, dict[str, Any]]]:
    """Leaves out the runs whose model could not be exported, or has an op that is not known."""
    groups = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.file):
        if (models / run.file).exists():
            groups[run.file, run.runtime, run.batch, run.trains].append(run)
    queries = [
        {
            "compare": str(models / file),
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


def interval_of(ratios: Vector) -> tuple[float, float]:
    low, high = np.quantile(ratios, [0.05, 0.95]) if len(ratios) else (0.5, 2)
    return min(float(low), 1), max(float(high), 1)


def scored(priced: Sequence[Priced], by: str) -> list[Prediction]:
    """A run's interval comes from the errors on the other families, or the other cards."""
    runs, predicted = [p.run for p in priced], held_out(priced, by)
    ratios = np.array([run.time_us for run in runs]) / predicted
    predictions = []
    for run, us, ratio in zip(runs, predicted, ratios, strict=True):
        others = [
            peer.key == run.key and getattr(peer, by) != getattr(run, by) and not peer.trains
            for peer in runs
        ]
        low, high = interval_of(ratios[others])
        predictions.append(Prediction(us, run.time_us, low <= ratio <= high, None))
    return predictions


def whole_models(priced: Sequence[Priced]) -> dict[str, list[Prediction]]:
    results = defaultdict(list)
    for by in ("family", "card"):
        for entry, prediction in zip(priced, scored(priced, by), strict=True):
            run = entry.run
            results[f"{run.table}, {run.runtime}, by {by}"].append(prediction)
            if run.is_sealed and by == "family":
                results[f"{run.table}, {run.runtime}, sealed"].append(prediction)
            if run.rival_us and by == "family":
                rival = Prediction(run.rival_us, run.time_us, False, None)
                results[f"{run.table}, {run.runtime}, its own"].append(rival)
    return dict(sorted(results.items()))


def write_fits(priced: Sequence[Priced], kinds: Sequence[str]) -> None:
    """Fits every run. The intervals are those of the families that were left out."""
    priced = [p for p in priced if not p.run.trains]
    ratios = np.array([p.run.time_us for p in priced]) / held_out(priced, "family")
    fits = []
    for key in ((runtime, cores) for runtime in DISPATCH_US for cores in (False, True)):
        fit = fit_runtime([p for p in priced if p.run.key == key], key[0], len(kinds))
        *factors, gap_us, dispatch_us = fit.numbers.round(3).tolist()
        low, high = interval_of(ratios[[p.run.key == key for p in priced]])
        fits.append(
            {
                "runtime": key[0],
                "tensor_cores": key[1],
                "factors": dict(zip(kinds, factors[: len(kinds)], strict=True)),
                "cards": dict(zip(map(model_of, fit.cards), factors[len(kinds) :], strict=True)),
                "gap_us": gap_us,
                "dispatch_us": dispatch_us,
                "low": round(low, 3),
                "high": round(high, 3),
            }
        )
    FITS.write_text(json.dumps({"fits": fits}, indent=1) + "\n")
