"""Fits what a runtime adds to its kernels' prices. costs/gpu/run_cost.cc has the same sum."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benchmarks.prices.accuracy_published import Run

Vector = NDArray[np.float64]
SHARPNESS = 8
# Where the fit starts, and stays if no run says otherwise. Factors start at 1.
GAP_US = 1.0
DISPATCH_US = {"fused": 0.0, "eager": 20.0, "compiled": 10.0}
# The pull of that start, beside a family's runs. Gaps and dispatch are known far less.
KERNEL_PRIOR, CARD_PRIOR, OVERHEAD_PRIOR = 2.0, 4.0, 0.2
SAME_KERNEL_PRIOR = 100.0
# Tiles are priced at up to 88% of a card's rate, so a smaller factor would exceed its peak.
TILED_KINDS, LEAST_TILED_FACTOR = ("conv", "pointwise_conv", "grouped_conv", "matmul"), 0.88
SMOOTH_ERROR = 0.03


@dataclass(frozen=True)
class Priced:
    """A run, with the parts of its price before any runtime's fit."""

    run: Run
    kernel_us: Vector
    launches: int
    dispatches: int


def overlapped(card_us: Vector, host_us: Vector) -> Vector:
    return np.asarray((card_us**SHARPNESS + host_us**SHARPNESS) ** (1 / SHARPNESS))


@dataclass(frozen=True)
class Fit:
    """`numbers`: a factor for each kind of kernel and each card, the gap, and the dispatch."""

    cards: list[str]
    numbers: Vector

    def predictor(self, runs: Sequence[Priced]) -> Callable[[Vector], tuple[Vector, Vector]]:
        """From the numbers, to each run's time on the card and on the host."""
        kernels = np.array([priced.kernel_us for priced in runs])
        launches, dispatches = np.array([(p.launches, p.dispatches) for p in runs]).T
        is_on = np.array([[p.run.card == card for card in self.cards] for p in runs], dtype=float)
        kinds = kernels.shape[1]

        def predict(numbers: Vector) -> tuple[Vector, Vector]:
            card = kernels @ numbers[:kinds] * np.exp(is_on @ np.log(numbers[kinds:-2]))
            return card + launches * numbers[-2], dispatches * numbers[-1]

        return predict


def fit_runtime(runs: Sequence[Priced], runtime: str, kinds: Sequence[str]) -> Fit:
    """Gauss-Newton on the logarithms, reweighted so that it minimizes the absolute error."""
    cards = sorted({priced.run.card for priced in runs})
    start = np.array([1.0] * (len(kinds) + len(cards)) + [GAP_US, DISPATCH_US[runtime]])
    if not runs:
        return Fit(cards, start)
    parts = Fit(cards, start).predictor(runs)

    def predict(logarithms: Vector) -> Vector:
        return np.log(overlapped(*parts(start * np.exp(logarithms))))

    sizes = Counter((priced.run.table, priced.run.family) for priced in runs)
    # A family with many runs says more than one with few, but not in proportion.
    weights = np.array([sizes[p.run.table, p.run.family] ** -0.5 for p in runs])
    measured = np.log([priced.run.time_us for priced in runs])
    prior = np.diag([KERNEL_PRIOR] * len(kinds) + [CARD_PRIOR] * len(cards) + [OVERHEAD_PRIOR] * 2)
    # A pointwise convolution is a matmul, so what convolutional networks show holds for both.
    apart = np.zeros(len(start))
    apart[[kinds.index("matmul"), kinds.index("pointwise_conv")]] = 1, -1
    prior += SAME_KERNEL_PRIOR * np.outer(apart, apart)
    least = np.full(len(start), -np.inf)
    least[[kinds.index(kind) for kind in TILED_KINDS]] = np.log(LEAST_TILED_FACTOR)
    logarithms, step = np.zeros(len(start)), 1e-4
    for _ in range(25):
        predicted = predict(logarithms)
        nudged = logarithms + step * np.eye(len(start))
        slopes = np.stack([predict(numbers) - predicted for numbers in nudged], 1) / step
        errors = measured - predicted
        pulls = slopes.T * weights / np.maximum(np.abs(errors), SMOOTH_ERROR)
        curvature, push = pulls @ slopes + prior, pulls @ errors - prior @ logarithms
        # A factor that is pushed against its bound stays, and the others are solved without it.
        is_held = (logarithms <= least) & (np.linalg.solve(curvature, push) < 0)
        change = np.linalg.solve(curvature + np.diag(1e9 * is_held), push)
        logarithms = np.maximum(logarithms + np.clip(change, -0.3, 0.3), least)
    return Fit(cards, start * np.exp(logarithms))


def held_out(runs: Sequence[Priced], by: str, kinds: Sequence[str]) -> tuple[Vector, Vector]:
    """Each run's times on the card and on the host, by a fit that saw no run of its `family`, or
    none on its `card`."""
    card_us, host_us = np.zeros((2, len(runs)))
    for key, group in {(priced.run.key, getattr(priced.run, by)) for priced in runs}:
        peers = [i for i, priced in enumerate(runs) if priced.run.key == key]
        left_out = [i for i in peers if getattr(runs[i].run, by) == group]
        seen = [runs[i] for i in peers if i not in left_out and runs[i].run.is_fitted]
        fit = fit_runtime(seen, key[0], kinds)
        parts = fit.predictor([runs[i] for i in left_out])
        card_us[left_out], host_us[left_out] = parts(fit.numbers)
    return card_us, host_us
