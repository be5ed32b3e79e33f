"""Times commands in interleaved rounds, because a shared machine drifts between them."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
GRAPNEL = ROOT / "bazel-bin/cli/grapnel"
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Sample:
    ms: float  # The median that the command reports, or else its wall time.
    peak_mib: float
    report: Mapping[str, float]


def measure(command: Command) -> Sample:
    """GNU time reads the peak, since a child of ours would inherit this process's."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        done = subprocess.run(
            ["time", "--format=%M", f"--output={peak.name}", *command],
            capture_output=True,
            text=True,
            check=False,
        )
        wall_us = (time.perf_counter() - start) * 1e6
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-2000:]}")
        report = json.loads(done.stdout)
        return Sample(report.get("median_us", wall_us) / 1e3, int(peak.read()) / 1024, report)


@dataclass(frozen=True)
class Rounds:
    samples: dict[str, list[Sample]]

    @staticmethod
    def of(commands: Mapping[str, Command], count: int) -> "Rounds":
        samples: dict[str, list[Sample]] = {name: [] for name in commands}
        for index in range(count):
            for name in list(commands)[:: -1 if index % 2 else 1]:
                samples[name].append(measure(commands[name]))
        return Rounds(samples)

    def ms(self, name: str) -> float:
        return statistics.median(sample.ms for sample in self.samples[name])

    def least_ms(self, name: str) -> float:
        return min(sample.ms for sample in self.samples[name])

    def reported(self, name: str, key: str) -> float:
        return statistics.median(sample.report[key] for sample in self.samples[name])

    def peak_mib(self, name: str) -> float:
        return max(sample.peak_mib for sample in self.samples[name])

    def speedup(self, name: str, baseline: str) -> float:
        """The median of each round's own ratio."""
        pairs = zip(self.samples[name], self.samples[baseline], strict=True)
        return statistics.median(slow.ms / fast.ms for fast, slow in pairs)


def print_row(*cells: str | float) -> None:
    """A row of a Markdown table."""
    texts = [
        cell if isinstance(cell, str) else f"{cell:.{2 if cell < 10 else 1 if cell < 100 else 0}f}"
        for cell in cells
    ]
    print("|", " | ".join(texts), "|", flush=True)


def print_summary(title: str, ratios: Sequence[float]) -> None:
    mean = statistics.geometric_mean(ratios)
    print(f"\n{title}: geometric mean {mean:.2f}, least {min(ratios):.2f}")


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row("---", *["--:"] * (len(titles) - 1))
