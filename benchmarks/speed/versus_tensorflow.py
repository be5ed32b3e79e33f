"""Measures Grapnel beside TensorFlow with Grappler and oneDNN, and prints Markdown tables."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common.cases import Case, find_cases
from benchmarks.common.measure import GRAPNEL, Command, Rounds, print_header, print_row

HERE = Path(__file__).parent
PARTS = ["inference", "optimizer", "training", "windows"]


@dataclass(frozen=True)
class Benchmark:
    threads: int
    rounds: int
    seconds: float
    scratch: Path

    def tensorflow(self, case: Case, *flags: str) -> Command:
        worker: Command = [sys.executable, HERE / "tensorflow_worker.py", case.folder]
        return [*worker, str(self.threads), str(self.seconds), *flags]

    def grapnel(self, case: Case) -> Command:
        """Checks the results first."""
        model: Command = [case.graph, *case.flags(), f"--threads={self.threads}"]
        files = {name: self.scratch / f"{i}.npy" for i, name in enumerate(case.outputs)}
        saves = [f"--fetch={name}={file}" for name, file in files.items()]
        subprocess.run([GRAPNEL, "run", *model, *saves], check=True, stdout=subprocess.DEVNULL)
        case.check({name: np.load(file) for name, file in files.items()}, "Grapnel")
        return [GRAPNEL, "bench", *model, f"--seconds={self.seconds}", "--json"]

    def optimize(self, case: Case, output: Path) -> Command:
        return [
            GRAPNEL,
            "optimize",
            case.graph,
            *case.flags(),
            "-o",
            output,
            "--no-verify",
            "--json",
        ]

    def inference(self, cases: list[Case]) -> None:
        print_header(
            "Model",
            "TensorFlow, ms",
            "Grapnel, ms",
            "speed-up",
            "TensorFlow's speed-up on our output",
        )
        exported, native = [], []
        for case in cases:
            standard = self.scratch / "standard.pb"
            subprocess.run(self.optimize(case, standard), check=True, stdout=subprocess.DEVNULL)
            theirs = self.tensorflow(case, f"--rewritten={standard}")
            rounds = Rounds.of({"theirs": theirs, "ours": self.grapnel(case)}, self.rounds)
            exported.append(rounds.reported("theirs", "rewritten_speedup"))
            native.append(rounds.speedup("ours", "theirs"))
            print_row(case.name, rounds.ms("theirs"), rounds.ms("ours"), native[-1], exported[-1])
        print_row("Geometric mean", "", "", *map(statistics.geometric_mean, (native, exported)))

    def optimizer(self, cases: list[Case]) -> None:
        print_header(
            "Model",
            "Grappler, ms",
            "Grapnel, ms",
            "speed-up",
            "Grapnel's peak over the file's size",
        )
        for case in cases:
            output = self.scratch / "optimized.pb"
            commands = {
                "grappler": self.tensorflow(case, "--grappler-only"),
                # Each round writes a new file, as a user would; replacing one waits for the disk.
                "grapnel": [
                    "sh",
                    "-c",
                    'rm -f "$0" && exec "$@"',
                    output,
                    *self.optimize(case, output),
                ],
            }
            rounds = Rounds.of(commands, self.rounds)
            memory = rounds.peak_mib("grapnel") * 2**20 / case.graph.stat().st_size
            print_row(
                case.name,
                rounds.ms("grappler"),
                rounds.ms("grapnel"),
                rounds.speedup("grapnel", "grappler"),
                memory,
            )

    def time_and_memory(self, cases: list[Case]) -> None:
        print_header(
            "Graph",
            "TensorFlow, ms",
            "Grapnel, ms",
            "speed-up",
            "TensorFlow, MiB",
            "Grapnel, MiB",
        )
        for case in cases:
            rounds = Rounds.of(
                {"theirs": self.tensorflow(case), "ours": self.grapnel(case)},
                self.rounds,
            )
            times = (
                rounds.ms("theirs"),
                rounds.ms("ours"),
                rounds.speedup("ours", "theirs"),
            )
            print_row(case.name, *times, rounds.peak_mib("theirs"), rounds.peak_mib("ours"))

    def windows(self) -> None:
        folder = self.scratch / "windows"
        subprocess.run(
            [sys.executable, HERE.parent / "models/window_cases.py", folder],
            check=True,
            capture_output=True,
        )
        self.time_and_memory(find_cases(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="case folders; training steps end in _train")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each timing")
    args = parser.parse_args()
    cases = find_cases(args.models)
    if not cases:
        parser.error(f"{args.models} holds no case.json")
    training = [case for case in cases if case.name.endswith("_train")]
    inference = [case for case in cases if case not in training]
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(args.threads, args.rounds, args.seconds, Path(scratch))
        if inference and "inference" in args.parts:
            benchmark.inference(inference)
        if inference and "optimizer" in args.parts:
            benchmark.optimizer([max(inference, key=lambda case: case.graph.stat().st_size)])
        if training and "training" in args.parts:
            benchmark.time_and_memory(training)
        if "windows" in args.parts:
            benchmark.windows()


if __name__ == "__main__":
    main()
