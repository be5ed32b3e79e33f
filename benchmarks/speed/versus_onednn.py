"""Times single convolutions on the kernels that the cost model picks, and on oneDNN alone."""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.common.conv_shapes import ConvShape, read_shapes
from benchmarks.common.race import GRAPNEL
from benchmarks.common.report import print_header, print_row
from benchmarks.common.text_graph import TextGraph, report


def compare(shape: ConvShape, args: argparse.Namespace) -> tuple[str, float, float]:
    """Our kernel, its rate in GFLOP/s, and the median of each round's speed-up."""
    with tempfile.TemporaryDirectory() as folder:
        graph = TextGraph(Path(folder))
        weights = graph.constant(np.random.default_rng(0).normal(0, 0.05, shape.filter))
        strides, pads = (shape.stride_h, shape.stride_w), (shape.pad_h, shape.pad_w)
        graph.convolution("Conv2D", graph.input(shape.image), weights, strides=strides, pads=pads)
        bench = [
            str(GRAPNEL),
            "bench",
            *graph.arguments(),
            f"--threads={args.threads}",
            "--profile",
        ]
        bench += [f"--seconds={args.seconds}", "--runs=3"]
        rounds = [
            (report(bench, quiet=True), report([*bench, "--onednn-only"], quiet=True))
            for _ in range(args.rounds)
        ]
    return (
        rounds[0][0]["nodes"][0]["kernel"],
        shape.flops / statistics.median(ours["median_us"] for ours, _ in rounds) / 1e3,
        statistics.median(theirs["median_us"] / ours["median_us"] for ours, theirs in rounds),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", type=Path, help="a CSV with DeepBench's columns")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.03, help="of each timing")
    args = parser.parse_args()
    speedups = defaultdict(list)
    print_header("Image", "filter", "stride", "kernel", "GFLOP/s", "speed-up")
    for shape in read_shapes(args.shapes):
        kernel, rate, speedup = compare(shape, args)
        speedups[kernel.split()[0]].append(speedup)
        print_row(str(shape.image), str(shape.filter), str(shape.stride_h), kernel, rate, speedup)
    speedups["all"] = [ratio for ratios in speedups.values() for ratio in ratios]
    print_header("Kernel", "layers", "geometric mean", "least", "most")
    for kernel, ratios in speedups.items():
        print_row(
            kernel, str(len(ratios)), statistics.geometric_mean(ratios), min(ratios), max(ratios)
        )


if __name__ == "__main__":
    main()
