"""Fits what a runtime adds to its kernels' prices. costs/gpu/run_cost.cc has the same sum."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from accuracy_published import Run
from numpy.typing import NDArray

Vector = NDArray[np.float64]
SHARPNESS = 8
# Where the fit starts, and stays if no run says otherwise. Factors start at 1.
GAP_US = 1.0
DISPATCH_US = {"fused": 0.0, "eager": 20.0, "compiled": 10.0}
# The pull of that start, beside a family's runs. Gaps and dispatch are known far less.
KERNEL_PRIOR, CARD_PRIOR, OVERHEAD_PRIOR = 2.0, 4.0, 0.2
SMOOTH_ERROR = 0.03


@dataclass(frozen=True)
class Priced:
    """A run, with the parts of its price before any runtime's fit."""

    run: Run
    kernel_us: Vector
    launches: int
    dispatches: int


@dataclass(frozen=True)
class Fit:
    """`numbers`: a factor for each kind of kernel and each card, the gap, and the dispatch."""

    cards: list[str]
    numbers: Vector

    def predictor(self, runs: Sequence[Priced]) -> Callable[[Vector], Vector]:
        kernels = np.array([priced.kernel_us for priced in runs])
        launches, dispatches = np.array([(p.launches, p.dispatches) for p in runs]).T
        is_on = np.array([[p.run.card == card for card in self.cards] for p in runs], dtype=float)
        kinds = kernels.shape[1]

        def predict(numbers: Vector) -> Vector:
            card = kernels @ numbers[:kinds] * np.exp(is_on @ np.log(numbers[kinds:-2]))
            card, host = card + launches * numbers[-2], dispatches * numbers[-1]
            return np.asarray((card**SHARPNESS + host**SHARPNESS) ** (1 / SHARPNESS))

        return predict

    def predict(self, runs: Sequence[Priced]) -> Vector:
        return self.predictor(runs)(self.numbers)


def fit_runtime(runs: Sequence[Priced], runtime: str, kinds: int) -> Fit:
    """Gauss-Newton on the logarithms, reweighted so that it minimizes the absolute error."""
    cards = sorted({priced.run.card for priced in runs})
    start = np.array([1.0] * (kinds + len(cards)) + [GAP_US, DISPATCH_US[runtime]])
    if not runs:
        return Fit(cards, start)
    predict = Fit(cards, start).predictor(runs)
    sizes = Counter((priced.run.table, priced.run.family) for priced in runs)
    # A family with many runs says more than one with few, but not in proportion.
    weights = np.array([sizes[p.run.table, p.run.family] ** -0.5 for p in runs])
    measured = np.log([priced.run.time_us for priced in runs])
    prior = np.array([KERNEL_PRIOR] * kinds + [CARD_PRIOR] * len(cards) + [OVERHEAD_PRIOR] * 2)
    logarithms, step = np.zeros(len(start)), 1e-4
    for _ in range(25):
        predicted = np.log(predict(start * np.exp(logarithms)))
        nudged = start * np.exp(logarithms + step * np.eye(len(start)))
        slopes = np.stack([np.log(predict(numbers)) - predicted for numbers in nudged], 1) / step
        errors = measured - predicted
        pulls = slopes.T * weights / np.maximum(np.abs(errors), SMOOTH_ERROR)
        change = np.linalg.solve(
            pulls @ slopes + np.diag(prior), pulls @ errors - prior * logarithms
        )
        logarithms += np.clip(change, -0.3, 0.3)
    return Fit(cards, start * np.exp(logarithms))


def held_out(runs: Sequence[Priced], by: str) -> Vector:
    """Each run's time, by a fit that saw no run of its `family`, or none on its `card`."""
    times = np.zeros(len(runs))
    for key, group in {(priced.run.key, getattr(priced.run, by)) for priced in runs}:
        peers = [i for i, priced in enumerate(runs) if priced.run.key == key]
        left_out = [i for i in peers if getattr(runs[i].run, by) == group]
        seen = [runs[i] for i in peers if i not in left_out and not runs[i].run.trains]
        fit = fit_runtime(seen, key[0], len(runs[0].kernel_us))
        times[left_out] = fit.predict([runs[i] for i in left_out])
    return times
