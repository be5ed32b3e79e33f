"""Fits the servers' constants to measured runs, and writes them as C++.

Each constant starts at a round guess, and is drawn back towards it, so one that the runs say
nothing about stays there. The loss is about the absolute error of each time's logarithm, which
keeps a few misconfigured runs from pulling the rest.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.llm.serving_runs import (
    SERVERS,
    Flags,
    Floats,
    Run,
    Simulator,
    has_collapsed_routing,
)


@dataclass(frozen=True)
class Constant:
    name: str  # As in serving/schedule/engine.h.
    online: float  # The guess for a live server,
    batch: float  # and for an engine that is handed a batch.
    # How far its logarithm is expected to stray: for all servers alike, and for each on its own.
    shared: float
    own: float


FACTORS = [
    Constant("weights", 1, 1, 0.1, 0.03),
    Constant("arithmetic", 1, 1, 0.15, 0.05),
    Constant("experts", 1, 1, 0.15, 0.05),
    Constant("decode_attention", 1, 1, 0.15, 0.1),
    Constant("prefill_attention", 1, 1, 0.2, 0),
    Constant("collectives", 1, 1, 0.2, 0.1),
    Constant("link_latency", 1, 1, 0.4, 0.2),
    Constant("other", 1, 1, 0.3, 0.2),
    Constant("host", 1, 1, 0, 0),
]
OVERHEADS = [
    Constant("step_us", 300, 300, 0.7, 0.7),
    Constant("sequence_us", 5, 5, 0.7, 1),
    Constant("launch_us", 50, 20, 0.5, 0.3),
    Constant("loop_us", 1000, 1000, 0.5, 1),
    Constant("loop_sequence_us", 15, 15, 0.5, 0.5),
    Constant("request_us", 1000, 0, 0.7, 0),
    Constant("prompt_us", 2, 0, 0.5, 0),
    Constant("stream_us", 60, 0, 0.5, 0.5),
    Constant("backlog", 0.5, 0, 0.3, 0),
    Constant("lag", 0.3, 0, 0.7, 0.2),
    Constant("runtime_bytes", 2e9, 2e9, 0.3, 0.3),
]
CONSTANTS = FACTORS + OVERHEADS
TYPICAL_ERRORS = np.array([0.3, 0.06, 0.08])  # Of the first token, each token, and a whole run.
# The runs of one model on one card and server share their errors, so they count as only so many.
INDEPENDENT_RUNS = 6


class Fitter:
    """Gauss-Newton steps on the logarithms of one use's constants, reweighted at each step.

    The slopes cost a simulation for each constant, so all fits share them. They are taken at the
    guesses and at a fit to all the runs. Each fit starts from the guesses, and reads only the times
    of the runs that it is shown.
    """

    def __init__(self, runs: Sequence[Run], simulator: Simulator, is_online: bool) -> None:
        self.simulator = simulator
        self.in_use = np.array([(run.concurrency > 0) == is_online for run in runs])
        self.guesses = np.array([c.online if is_online else c.batch for c in CONSTANTS], float)
        self.free = [i for i, c in enumerate(CONSTANTS) if self.guesses[i] and c.shared + c.own]
        self.measured = np.array([run.measured_us for run in runs])
        self.servers = np.array([SERVERS.index(run.server) for run in runs])
        groups = [(run.table, run.model, run.card, run.server) for run in runs]
        sizes = Counter(groups)
        self.shares = np.array([INDEPENDENT_RUNS / (INDEPENDENT_RUNS + sizes[g]) for g in groups])
        self.shares[[has_collapsed_routing(run) for run in runs]] = 0
        # The covariance of the logarithms, by server and then by constant.
        shared, own = np.array([(CONSTANTS[i].shared, CONSTANTS[i].own) for i in self.free]).T
        self.prior = np.kron(np.ones((3, 3)), np.diag(shared**2)) + np.diag(np.tile(own**2, 3))
        self.slopes = [self.slopes_at(np.zeros(len(self.prior)))]
        self.slopes.append(self.slopes_at(self.fitted_logs(self.in_use)))

    def constants(self, logs: Floats) -> Floats:
        values = np.tile(self.guesses, (3, 1))
        values[:, self.free] *= np.exp(logs.reshape(3, -1))
        return values

    def log_times(self, logs: Floats, chosen: Flags) -> Floats:
        times = self.simulator.times(chosen, self.constants(logs), as_run=True)
        logarithms: Floats = np.log(np.where(times > 0, times, np.nan))
        return logarithms

    def slopes_at(self, logs: Floats) -> Floats:
        """Of each run's three logarithms. A run has one server, so all three are varied at once."""
        step, count, chosen = 0.1, len(self.free), self.in_use
        slopes = np.zeros((len(chosen), 3, len(logs)))
        base = self.log_times(logs, chosen)
        for i in range(count):
            moved = self.log_times(logs + step * (np.arange(len(logs)) % count == i), chosen)
            slopes[chosen, :, self.servers[chosen] * count + i] = (moved - base) / step
        return np.nan_to_num(slopes)

    def fitted_logs(self, chosen: Flags) -> Floats:
        logs = np.zeros(len(self.prior))
        for iteration in range(6):
            slopes = self.slopes[0 if iteration == 0 else -1][chosen]
            design = (slopes / TYPICAL_ERRORS[:, None]).reshape(-1, len(logs))
            errors = (self.log_times(logs, chosen) - np.log(self.measured[chosen])) / TYPICAL_ERRORS
            shares = (self.shares[chosen, None] * np.isfinite(errors)).ravel()
            wanted = design @ logs - np.nan_to_num(errors).ravel()
            best = logs
            for _ in range(8):
                weights = shares / np.hypot(design @ best - wanted, 0.3)
                weighted = self.prior @ design.T * weights
                best = np.linalg.solve(np.eye(len(logs)) + weighted @ design, weighted @ wanted)
            logs = logs + (best - logs) * min(0.8, 0.7 / max(np.abs(best - logs).max(), 1e-9))
        return logs

    def fit(self, seen: Flags) -> Floats:
        return self.constants(self.fitted_logs(seen & self.in_use))


def use_as_cpp(name: str, constants: Floats, ranges: Sequence[Floats]) -> list[str]:
    """A server's ranges are the low and the high end of each of its three intervals."""
    lines = [f".{name} = {{{{"]
    for server, values, ends in zip(SERVERS, constants, ranges, strict=True):
        factors = ", ".join(f"{value:.3g}" for value in values[: len(FACTORS)])
        lines += [f"  {{  // {server}", f"    .factors = {{{{{factors}}}}},"]
        for constant, value in zip(OVERHEADS, values[len(FACTORS) :], strict=True):
            lines += [f"    .{constant.name} = {float(f'{value:.3g}'):g},"] * bool(value)
        for field, (low, high) in zip(["first_token", "per_token", "request"], ends, strict=True):
            lines.append(f"    .{field} = {{{low:.2f}, {high:.2f}}},")
        lines.append("  },")
    return [*lines, "}},"]


def write_fit(lines: Sequence[str]) -> None:
    header = "// Written by benchmarks/llm/serving_accuracy.py --refit."
    path = Path(__file__).parents[2] / "serving/schedule/server_fit.inc"
    path.write_text("\n".join([header, *lines, ""]))
