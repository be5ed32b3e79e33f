"""Times runners in interleaved rounds, because a shared machine drifts between them."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
GRAPNEL = ROOT / "bazel-bin/cli/grapnel"
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Sample:
    ms: float
    peak_mib: float = 0
    report: Mapping[str, Any] = field(default_factory=dict)


Timer = Callable[[float], Sample]  # It takes the seconds to spend.


def measure(command: Command, env: Mapping[str, str] | None = None) -> Sample:
    """Gives the median that the command reports as JSON, or else its wall time.

    GNU time reads the peak, since a child of ours would inherit this process's.
    """
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        timed: Command = ["time", "--format=%M", f"--output={peak.name}", *command]
        done = subprocess.run(timed, capture_output=True, text=True, env=env)
        wall_us = (time.perf_counter() - start) * 1e6
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-2000:]}")
        report = json.loads(done.stdout)
        return Sample(report.get("median_us", wall_us) / 1e3, int(peak.read()) / 1024, report)


def grapnel(*arguments: str | Path, cache: Path | None = None) -> Any:
    """`cache` stands in for the user's cache folder, and so decides which profile is found."""
    env = os.environ | {"XDG_CACHE_HOME": str(cache)} if cache else None
    return measure([GRAPNEL, *arguments, "--json"], env).report


def grapnel_timer(model: Path, *flags: str) -> Timer:
    return lambda seconds: measure(
        [GRAPNEL, "bench", model, *flags, f"--seconds={seconds}", "--runs=2", "--json"]
    )


def command_timer(command: Command) -> Timer:
    return lambda _: measure(command)


def call_timer(run: Callable[..., object], *arguments: Any) -> Timer:
    """Gives the median of at least two calls, after one that warms the caches."""

    def median(seconds: float) -> Sample:
        run(*arguments)
        times: list[float] = []
        while len(times) < 2 or sum(times) < seconds:
            start = time.perf_counter()
            run(*arguments)
            times.append(time.perf_counter() - start)
        return Sample(1e3 * statistics.median(times))

    return median


class Rounds:
    """Every other round takes the runners in reverse, so that none always goes first."""

    def __init__(self, timers: Mapping[str, Timer], count: int, seconds: float = 0) -> None:
        self.samples = [
            {name: timers[name](seconds) for name in list(timers)[:: -1 if index % 2 else 1]}
            for index in range(count)
        ]

    def ms(self, name: str) -> float:
        return statistics.median(row[name].ms for row in self.samples)

    def share_of_peak(self, name: str, peak: str) -> str:
        """Neighbours slow the peak's loop too, so its best round stands for the machine."""
        return f"{min(row[peak].ms for row in self.samples) / self.ms(name):.0%}"

    def reported(self, name: str, key: str) -> float:
        return float(statistics.median(row[name].report[key] for row in self.samples))

    def peak_mib(self, name: str) -> float:
        return max(row[name].peak_mib for row in self.samples)

    def speedup(self, name: str, baseline: str) -> float:
        """The median of each round's own ratio."""
        return statistics.median(row[baseline].ms / row[name].ms for row in self.samples)

    def result(self, name: str, peers: Sequence[str]) -> list[float | str]:
        """The times of `name` and of each peer, and then its lead over the fastest of them.

        All come from the round whose lead is the median, so they agree. A peer that did not
        run gets an empty cell.
        """

        def lead(row: Mapping[str, Sample]) -> float:
            return min(row[peer].ms for peer in peers if peer in row) / row[name].ms

        row = sorted(self.samples, key=lead)[(len(self.samples) - 1) // 2]
        return [*(row[x].ms if x in row else "" for x in (name, *peers)), lead(row)]
