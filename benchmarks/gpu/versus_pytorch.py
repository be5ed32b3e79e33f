"""Times models beside eager PyTorch and torch.compile, in interleaved rounds.

Both sides are timed in two ways. On the device, runs follow each other with their inputs already
there, and the card's clock is read around them. With copies, the host's clock is read around one
run from ordinary host memory to host memory.

Tuning and compiling mostly wait for the host, so each case does them in a process of its own. All
then wait for each other, and are timed one at a time.
"""

import argparse
import copy
import csv
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.common.report import print_header, print_row
from benchmarks.common.text_graph import TextGraph, report
from benchmarks.gpu.torch_workloads import WORKLOADS

SECONDS, ROUNDS, REPEATS_ON_CARD = 0.3, 3, 10
CASES = ["resnet:1", "resnet:64", "bert:1", "bert:64", "decoder:1", "training:64"]
PEERS = {False: "eager", True: "torch.compile"}
Run = Callable[[Sequence[Any]], Sequence[Any]]


def median_ms(measure: Callable[[], float]) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append(measure())
    return statistics.median(times)


def host_ms(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - start)


def card_ms(call: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(REPEATS_ON_CARD):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / REPEATS_ON_CARD


class Contest:
    """One workload on both sides, each checked against PyTorch in fp32."""

    def __init__(self, grapnel: str, device: str, case: str, folder: Path) -> None:
        name, batch = case.split(":")
        graph = TextGraph(folder)
        self.case, self.device, self.work = case, device, WORKLOADS[name](graph, int(batch))
        precision = self.work.precision if device == "cuda" else "fp32"
        self.dtype = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}[
            precision
        ]
        flags = [*graph.arguments(), f"--device={device}", f"--precision={precision}"]
        for feed, tensor in self.work.feeds.items():
            np.save(folder / f"{feed}.npy", tensor.contiguous().numpy())
            flags.append(f"--feed={feed}={folder}/{feed}.npy")
        outputs = self.work.outputs
        self.bench = [grapnel, "bench", *flags, *(f"--fetch={y}" for y in outputs), "--runs=3"]

        self.expected = self.eager_results(torch.float32)
        # Rounding alone moves a deep network's gradients far, so PyTorch's error sets the scale.
        own_error = self.error(self.eager_results(self.dtype))
        self.tolerance = max(3 * own_error, 2e-2)
        fetches = (f"--fetch={y}={folder}/out{i}.npy" for i, y in enumerate(outputs))
        report([grapnel, "run", *flags, *fetches])
        self.check("Grapnel", [np.load(folder / f"out{i}.npy") for i in range(len(outputs))])

    def peer(self, dtype: Any, compiles: bool) -> tuple[Run, list[Any]]:
        """How PyTorch runs it, and its inputs on the host. Inference has its weights in `dtype`,
        and training has them in fp32, under autocast."""
        trained = self.work.trained
        stored = torch.float32 if trained else dtype
        module = copy.deepcopy(self.work.module).to(self.device, stored)
        inputs = [x.to(stored) if x.is_floating_point() else x for x in self.work.inputs]
        if any(isinstance(layer, torch.nn.Conv2d) for layer in module.modules()):
            module = module.to(memory_format=torch.channels_last)
            inputs = [x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
        if compiles:  # This mode replays CUDA graphs, as Grapnel does.
            module = torch.compile(module, mode="reduce-overhead", dynamic=False)

        def run(given: Sequence[Any]) -> Sequence[Any]:
            torch.compiler.cudagraph_mark_step_begin()
            if not trained:
                with torch.no_grad():
                    return list(module(*given))
            weights = [w.detach().requires_grad_() for w in given[-trained:]]
            with torch.autocast(self.device, dtype, enabled=dtype != torch.float32):
                loss = module(*given[:-trained], *weights)
            return [loss.detach(), *torch.autograd.grad(loss, weights)]

        return run, inputs

    def eager_results(self, dtype: Any) -> list[Any]:
        run, inputs = self.peer(dtype, compiles=False)
        return self.as_arrays(run([x.to(self.device) for x in inputs]))

    def as_arrays(self, outputs: Sequence[Any]) -> list[Any]:
        return [self.work.output_layout(y).float().cpu().numpy() for y in outputs]

    def error(self, outputs: Sequence[Any]) -> float:
        """The largest of any output, relative to its norm."""
        pairs = zip(outputs, self.expected, strict=True)
        return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))

    def check(self, runner: str, outputs: Sequence[Any]) -> None:
        if not (error := self.error(outputs)) <= self.tolerance:
            raise ValueError(f"{runner} is wrong by {error:.2g} on {self.case}")

    def ready(self, compiles: bool) -> tuple[Run, list[Any]]:
        """A peer that has given the right results."""
        run, inputs = self.peer(self.dtype, compiles)
        self.check(PEERS[compiles], self.as_arrays(run([x.to(self.device) for x in inputs])))
        return run, inputs

    def against(self, peer: str, run: Run, inputs: Sequence[Any]) -> None:
        placed = [x.to(self.device) for x in inputs]
        clock = card_ms if self.device == "cuda" else host_ms

        def with_copies() -> object:
            return [y.cpu() for y in run([x.to(self.device) for x in inputs])]

        rounds = []
        for _ in range(ROUNDS):
            theirs = median_ms(lambda: clock(lambda: run(placed)))
            theirs_whole = median_ms(lambda: host_ms(with_copies))
            timing = report([*self.bench, f"--seconds={SECONDS}"])
            ours_whole = timing["median_us"] / 1e3
            ours = timing.get("device_median_us", timing["median_us"]) / 1e3
            rounds.append(
                (theirs, ours, theirs / ours, theirs_whole, ours_whole, theirs_whole / ours_whole)
            )
        print_row(f"{peer}, {self.case}", *map(statistics.median, zip(*rounds, strict=True)))

    def save_predictions(self, path: Path) -> None:
        timing = report([*self.bench, "--seconds=0", "--profile"])
        whole = {
            "name": "(all)",
            "predicted_us": timing["predicted_us"],
            "median_us": timing.get("device_median_us", timing["median_us"]),
        }
        columns = ["name", "op", "kernel", "engine", "predicted_us", "median_us"]
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, columns, extrasaction="ignore")
            writer.writeheader()
            writer.writerows([whole, *timing["nodes"]])


def compete(args: argparse.Namespace, case: str, all_ready: Barrier, turn: Lock) -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # It would blur the expected results.
    peers = {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            contest = Contest(args.grapnel, args.device, case, Path(folder))
            for compiles in (False,) if args.eager_only else PEERS:
                peers[PEERS[compiles]] = contest.ready(compiles)
        finally:  # Time on a card is scarce, so whatever is ready is timed.
            all_ready.wait()
            with turn:
                if peers and args.predictions:
                    name = f"predicted-{case.replace(':', '-')}.csv"
                    contest.save_predictions(args.predictions / name)
                for peer, (run, inputs) in peers.items():
                    contest.against(peer, run, inputs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grapnel")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="WORKLOAD:BATCH")
    parser.add_argument("--predictions", type=Path, help="a folder for each node's two times")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    args = parser.parse_args()
    times = ["PyTorch, ms", "Grapnel, ms", "speed-up"]
    print_header("Peer", *times, *(f"{column} with copies" for column in times))
    context = multiprocessing.get_context("spawn")
    shared = context.Barrier(len(args.cases)), context.Lock()
    processes = [context.Process(target=compete, args=(args, case, *shared)) for case in args.cases]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return any(process.exitcode != 0 for process in processes)


if __name__ == "__main__":
    sys.exit(main())
