"""Fits a framework's terms, which distributed/frameworks.h lists, to its published steps."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.llm.training_runs import FIRST_PEAK, TIME, Floats, Pricer, Rows, Run

FRAMEWORKS = ["fsdp", "torchtitan", "megatron", "megatron2022", "nanotron"]
# What each term is taken to be without any run, and the spread of its logarithm.
PRIORS = {
    "products": (1, 0.1),
    "attention": (1, 0.3),
    "experts": (1, 0.5),
    "other_kernels": (1, 0.4),
    "hopper_products": (1, 0.1),
    "hopper_attention": (1, 0.4),
    "narrow_products": (1, 0.2),
    "row_scales": (1.5, 0.5),
    "dispatch": (10, 0.7),
    "weight_traffic": (8, 0.7),
    "logit_traffic": (8, 0.7),
    "tensor_exchanges": (1, 0.3),
    "tensor_exposed": (0.4, 0.5),
    "context_exchanges": (0.5, 0.7),
    "expert_exchanges": (1, 0.5),
    "expert_network": (0.5, 0.5),
    "data_exchanges": (1, 0.25),
    "data_scaling": (0.04, 1),
    "sends": (1, 0.5),
    "interference": (0.2, 0.7),
    "stragglers": (0.004, 0.8),
    "crowding": (0.03, 1),
    "activations": (1, 0.2),
    "logit_copies": (6, 0.3),
    "gradient_copies": (0.3, 1),
    "gather_slack": (0.01, 0.8),
    "state_slack": (0.03, 0.8),
    "activation_slack": (0.1, 0.8),
}
# LLM Foundry and Megatron have a fused loss, which works in place. Neither publishes its memory,
# so their activations are held to the graph's: a fit to times alone inflates them to explain slow
# runs as crowded, and then says that steps which ran do not fit.
# nanotron runs PyTorch op by op, over EFA, and its crowded runs are among the slow ones that no fit
# is given.
OWN_PRIORS: dict[str, dict[str, tuple[float, float]]] = {
    "fsdp": {"logit_copies": (1, 0.7), "activations": (1, 0.02)},
    "megatron": {"logit_copies": (1, 0.7), "activations": (1, 0.02)},
    "nanotron": {
        "crowding": (1, 0.3),
        "dispatch": (40, 0.5),
        "data_exchanges": (1, 0.6),
        "gather_slack": (0.5, 0.5),
    },
}
NOISE = 0.04  # Of a run's logarithm. Larger errors weigh less and less, as in Cauchy's loss.
MOST_RUNS = 400


def has_usable_time(runs: Sequence[Run]) -> list[bool]:
    """Many of nanotron's runs are several times slower than their like, for no stated reason."""
    best: dict[tuple[str, int], float] = {}
    for run in runs:
        best[run.model, run.gpus] = min(run.time_us, best.get((run.model, run.gpus), np.inf))
    return [
        run.table != "nanotron" or run.time_us < 1.6 * best[run.model, run.gpus] for run in runs
    ]


class Fitter:
    """Gauss-Newton on the terms' logarithms. The slopes are taken once, at the priors."""

    def __init__(self, runs: Sequence[Run], pricer: Pricer, framework: str) -> None:
        self.pricer = pricer
        self.own = np.flatnonzero([run.framework == framework for run in runs])
        beliefs = PRIORS | OWN_PRIORS.get(framework, {})
        priors = np.array([beliefs[term] for term in pricer.terms])
        self.prior, self.spread = np.log(priors[:, 0]), priors[:, 1]
        usable = np.array(has_usable_time(runs))
        self.rows = np.union1d(self.sample(self.own[usable[self.own]]), self.sample(self.own))
        self.models = np.array([runs[row].model for row in self.rows])
        # The frameworks log the memory of their first rank.
        self.measured = np.log([(runs[row].time_us, runs[row].peak_bytes) for row in self.rows])
        self.measured[~usable[self.rows], 0] = np.nan
        self.measured[~np.isin(self.rows, self.sample(self.own)), 1] = np.nan
        every = np.ones(len(self.rows), bool)
        base, step = self.errors(every, self.prior), 0.3
        moved = [self.errors(every, self.prior + step * unit) for unit in np.eye(len(priors))]
        self.slopes = np.stack([(errors - base) / step for errors in moved], axis=-1)

    @staticmethod
    def sample(rows: Rows) -> Rows:
        return rows[:: -(-len(rows) // MOST_RUNS)]

    def errors(self, chosen: Floats, logs: Floats) -> Floats:
        prices = self.pricer.prices(self.rows[chosen], np.exp(logs))
        errors: Floats = np.log(prices[:, [TIME, FIRST_PEAK]]) - self.measured[chosen]
        return errors

    def fit(self, without_model: str = "") -> Floats:
        chosen = self.models != without_model
        logs = self.prior.copy()
        for _ in range(7):
            errors = self.errors(chosen, logs)
            known = ~np.isnan(errors)
            slopes, errors, change = self.slopes[chosen][known], errors[known], np.zeros_like(logs)
            for scale in (8, 4, 2, 1, 1, 1):
                weights = 1 / (NOISE**2 + ((errors + slopes @ change) / scale) ** 2)
                change = -np.linalg.solve(
                    slopes.T * weights @ slopes + np.diag(self.spread**-2),
                    slopes.T * weights @ errors + (logs - self.prior) / self.spread**2,
                )
            logs += 0.7 * np.clip(change, -0.7, 0.7)
        terms: Floats = np.exp(logs)
        return terms


def write_fits(fits: Mapping[str, Floats], terms: Sequence[str]) -> None:
    lines = ["// Written by benchmarks/llm/training_accuracy.py --refit.", "// clang-format off"]
    for framework in FRAMEWORKS:
        lines.append(f"{{{{  // {framework}")
        lines += [
            f"    {value:.4g},  // {term}"
            for value, term in zip(fits[framework], terms, strict=True)
        ]
        lines.append("}},")
    path = Path(__file__).parents[2] / "distributed/framework_fits.inc"
    path.write_text("\n".join([*lines, "// clang-format on\n"]))
