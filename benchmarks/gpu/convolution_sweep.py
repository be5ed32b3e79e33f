"""Times convolutions in all three directions until the time is up, and saves them as CSV.

Tuning mostly waits for the host, so several batches of shapes are tuned at once. Each is then timed
alone, from the stored choices.
"""

import argparse
import contextlib
import csv
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.common.conv_shapes import ConvShape, random_shape, read_shapes
from benchmarks.common.text_graph import TextGraph, report

COLUMNS = [
    "device",
    "precision",
    "op",
    *ConvShape._fields,
    "time_us",
    "tflops",
    "fwd_algo",
    "library",
]
# A row's precision, the type of its tensors, and the flag that selects its arithmetic.
PRECISIONS = [
    ("fp32", "float32", "fp32"),
    ("fp16_tensorcore", "float16", "fp32"),
    ("tf32", "float32", "tf32"),
]
SHAPES_PER_PROCESS, MOST_TUNERS = 8, 9


def add_directions(graph: TextGraph, shape: ConvShape) -> dict[str, str]:
    """The node for each of the `op` column's values."""
    x, dy = graph.input(shape.image), graph.input(shape.output)
    w = graph.constant(np.random.default_rng(0).normal(0, 0.05, shape.filter))
    operands = {
        "conv_fwd": ("Conv2D", x, w),
        "conv_bwd_data": ("Conv2DBackpropInput", graph.constant(shape.image, "int32"), w, dy),
        "conv_bwd_filter": ("Conv2DBackpropFilter", x, graph.constant(shape.filter, "int32"), dy),
    }
    strides, pads = (shape.stride_h, shape.stride_w), (shape.pad_h, shape.pad_w)
    return {
        op: graph.convolution(*call, strides=strides, pads=pads) for op, call in operands.items()
    }


def time_shapes(
    bench: Sequence[str],
    shapes: Sequence[ConvShape],
    precision: tuple[str, str, str],
    timeout: float,
) -> Iterator[list[object]]:
    label, dtype, arithmetic = precision
    with tempfile.TemporaryDirectory() as folder:
        graph = TextGraph(Path(folder), dtype)
        nodes = [add_directions(graph, shape) for shape in shapes]
        flags = [
            f"--precision={arithmetic}",
            "--no-optimize",
            "--profile",
            "--seconds=0",
            "--runs=9",
        ]
        timing = report([*bench, *graph.arguments(), *flags], timeout)
    card, _, library = timing.get("card", "cpu").partition(", ")
    measured = {node["name"]: node for node in timing["nodes"]}
    for shape, directions in zip(shapes, nodes, strict=True):
        for op, name in directions.items():
            us = measured[name]["median_us"]
            rate = f"{shape.flops / us / 1e6:.4g}"
            yield [card, label, op, *shape, f"{us:.3f}", rate, measured[name]["engine"], library]


def time_surviving_shapes(
    bench: Sequence[str],
    shapes: Sequence[ConvShape],
    precision: tuple[str, str, str],
    deadline: float,
    failed: list[ConvShape],
) -> Iterator[list[object]]:
    """After a failure each shape gets a process of its own, and is listed if it fails again."""
    try:
        yield from time_shapes(bench, shapes, precision, deadline - time.monotonic())
    except subprocess.CalledProcessError:
        if len(shapes) == 1:
            print("failed in", precision[0], "on", shapes[0], flush=True)
            failed.append(shapes[0])
            return
        for shape in shapes:
            yield from time_surviving_shapes(bench, [shape], precision, deadline, failed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grapnel")
    parser.add_argument("output", type=Path)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--shapes", type=Path, help="a CSV to go through before random shapes")
    args = parser.parse_args()
    deadline, draw, on_gpu = (
        time.monotonic() + args.seconds,
        random.Random(0),
        args.device == "cuda",
    )
    most_flops = 1e12 if on_gpu else 1e9
    listed = [s for s in read_shapes(args.shapes) if s.flops <= most_flops] if args.shapes else []
    draw.shuffle(listed)  # So that a sweep cut short is still a fair sample.
    shapes = itertools.chain(listed, (random_shape(draw, most_flops) for _ in itertools.count()))
    bench = [args.grapnel, "bench", f"--device={args.device}"]
    failed: list[ConvShape] = []
    with args.output.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        precisions = itertools.cycle(PRECISIONS if on_gpu else PRECISIONS[:1])
        at_once = min(os.cpu_count() or 1, MOST_TUNERS)
        while time.monotonic() < deadline:
            batches = [
                (list(itertools.islice(shapes, SHAPES_PER_PROCESS)), next(precisions))
                for _ in range(at_once)
            ]
            with ThreadPoolExecutor(at_once) as tuners:
                for batch, precision in batches if on_gpu else []:
                    # A failure comes again below, and is reported there.
                    tuners.submit(
                        list, time_shapes(bench, batch, precision, deadline - time.monotonic())
                    )
            with contextlib.suppress(subprocess.TimeoutExpired):
                for batch, precision in batches:
                    writer.writerows(
                        time_surviving_shapes(bench, batch, precision, deadline, failed)
                    )
            file.flush()
    print(len(args.output.read_text().splitlines()) - 1, "timings in", args.output)
    return len(failed) > 0


if __name__ == "__main__":
    sys.exit(main())
