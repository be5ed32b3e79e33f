"""Measures inference beside TensorFlow, ONNX Runtime and OpenVINO: Markdown tables and a chart."""

import argparse
import contextlib
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common.cases import Case, find_cases, tensor_name
from benchmarks.common.measure import GRAPNEL, Command, measure, print_header, print_row

HERE = Path(__file__).parent
OURS = {"Grapnel": [], "Grapnel unoptimized": ["--no-optimize"]}
PEERS = ["OpenVINO", "ONNX Runtime", "TensorFlow"]


@dataclass
class Entrant:
    load_ms: float
    peak_mib: float
    error: float
    time: Callable[[], float]
    rounds_ms: list[float] = field(default_factory=list)

    @property
    def ms(self) -> float:
        return statistics.median(self.rounds_ms)


Race = dict[str, Entrant]


def lead(race: Race) -> float:
    """Over the fastest peer: the median of each round's own ratio."""
    ours = np.array(race["Grapnel"].rounds_ms)
    return min(float(np.median(race[peer].rounds_ms / ours)) for peer in PEERS if peer in race)


def as_onnx(case: Case, folder: Path) -> Path:
    path = folder / f"{hashlib.sha256(case.graph.read_bytes()).hexdigest()[:16]}.onnx"
    if not path.exists():
        inputs, outputs = (
            ",".join(map(tensor_name, names)) for names in (case.inputs, case.outputs)
        )
        flags: Command = [
            "--graphdef",
            case.graph,
            "--inputs",
            inputs,
            "--outputs",
            outputs,
            "--output",
            path,
        ]
        subprocess.run(
            [sys.executable, "-m", "tf2onnx.convert", *flags], check=True, capture_output=True
        )
    return path


def enter_ours(case: Case, flags: list[str], args: argparse.Namespace) -> Entrant:
    model: Command = [case.graph, *case.flags(), *flags, "--json"]
    with tempfile.TemporaryDirectory() as scratch:
        files = {name: Path(scratch, f"{i}.npy") for i, name in enumerate(case.outputs)}
        first = measure(
            [GRAPNEL, "run", *model, *(f"--fetch={name}={file}" for name, file in files.items())]
        )
        error = case.check(
            {name: np.load(file) for name, file in files.items()}, "Grapnel", args.precision
        )
    bench: Command = [GRAPNEL, "bench", *model, f"--seconds={args.seconds}", "--runs=2"]
    return Entrant(first.ms, first.peak_mib, error, lambda: measure(bench).ms)


@contextlib.contextmanager
def enter_peer(peer: str, case: Case, flags: list[str], seconds: float) -> Iterator[Entrant]:
    """A peer is slow to load, so it waits in its process between rounds."""
    command: Command = [sys.executable, HERE / "peer_worker.py", peer, case.folder, *flags]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as worker:
        requests, replies = worker.stdin, worker.stdout
        assert requests and replies

        def time() -> float:
            print(seconds, file=requests, flush=True)
            return float(replies.readline())

        loaded = replies.readline()
        if not loaded:
            raise RuntimeError(f"{peer} failed on {case.name}")
        yield Entrant(**json.loads(loaded), time=time)


def run_race(case: Case, threads: int, args: argparse.Namespace) -> Race:
    flags = [f"--threads={threads}", f"--precision={args.precision}"]
    race = {
        name: enter_ours(case, flags + OURS[name], args) for name in args.runners if name in OURS
    }
    flags.append(f"--onnx={as_onnx(case, args.onnx) if 'ONNX Runtime' in args.runners else ''}")
    with contextlib.ExitStack() as workers:
        for peer in (name for name in args.runners if name in PEERS):
            race[peer] = workers.enter_context(enter_peer(peer, case, flags, args.seconds))
        for index in range(args.rounds):
            for entrant in list(race.values())[:: -1 if index % 2 else 1]:
                entrant.rounds_ms.append(entrant.time())
    return race


def print_footprints(races: dict[str, Race], runners: list[str]) -> None:
    print_header("Load in ms / peak in MiB / error", *runners)
    for model, race in races.items():
        print_row(
            model,
            *(
                f"{e.load_ms:.0f} / {e.peak_mib:.0f} / {e.error:.0e}"
                for e in map(race.__getitem__, runners)
            ),
        )


def draw(results: dict[str, dict[str, Race]], runners: list[str], path: Path) -> None:
    figure = Figure(figsize=(3.4 * len(results) + 1, 5), layout="constrained")
    panels = figure.subplots(1, len(results), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (title, races) in zip(panels, results.items(), strict=True):
        for index, name in enumerate(runners):
            rows = np.arange(len(races)) * (len(runners) + 1) + index
            fastest = [min(race[p].ms for p in PEERS if p in race) for race in races.values()]
            panel.barh(
                rows, np.divide(fastest, [race[name].ms for race in races.values()]), 1, label=name
            )
        panel.set_yticks(
            np.arange(len(races)) * (len(runners) + 1) + len(runners) / 2 - 0.5, list(races)
        )
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=title, xlabel="speed over the fastest peer's")
    panels[0].invert_yaxis()
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(runners)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="case folders with a batch of 1")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--threads", type=int, nargs="+", default=[2, 1])
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument(
        "--skip", nargs="+", choices=["Grapnel unoptimized", *PEERS[1:]], default=[]
    )
    parser.add_argument("--avx2", action="store_true", help="hide AVX-512 from every runner")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each timing")
    parser.add_argument("--chart", type=Path, default=Path("out/peers.png"))
    parser.add_argument(
        "--onnx", type=Path, default=Path("out/onnx"), help="keeps converted models"
    )
    args = parser.parse_args()
    # Only OpenVINO has a bf16 mode for a float model.
    args.runners = [
        name
        for name in (*OURS, *PEERS[: 1 if args.precision == "bf16" else None])
        if name not in args.skip
    ]
    cases = [case for case in find_cases(args.models) if not case.name.endswith("_train")]
    if not cases:
        parser.error(f"{args.models} holds no inference case")
    if args.avx2:
        os.environ["LD_PRELOAD"] = str(
            HERE.resolve().parents[1] / "bazel-bin/benchmarks/hide_avx512.so"
        )
    args.onnx.mkdir(parents=True, exist_ok=True)
    results: dict[str, dict[str, Race]] = {}
    for batch in args.batches:
        for threads in args.threads:
            title = f"Batch {batch}, {threads} thread{'s' * (threads > 1)}"
            print_header(f"{title}, ms", *args.runners, "lead")
            races = results[title] = {}
            for case in cases:
                with tempfile.TemporaryDirectory() as scratch:
                    race = races[case.name] = run_race(
                        case.repeated(batch, Path(scratch)), threads, args
                    )
                print_row(case.name, *(race[name].ms for name in args.runners), lead(race))
            print_row(
                "Geometric mean",
                *[""] * len(args.runners),
                statistics.geometric_mean(map(lead, races.values())),
            )
    print_footprints(next(iter(results.values())), args.runners)
    draw(results, args.runners, args.chart)


if __name__ == "__main__":
    main()
