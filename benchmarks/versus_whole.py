"""Recurrent networks, detectors and speech models, beside ONNX Runtime and onnxslim.

It takes the folder that export_whole_models.py wrote.
"""

import argparse
import json
import math
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import onnxslim
from measure import GRAPNEL, print_header, print_row
from onnx_models import Arrays

PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "RNN")


def grapnel(*arguments: str | Path) -> Any:
    done = subprocess.run([GRAPNEL, *arguments, "--json"], capture_output=True, check=True)
    return json.loads(done.stdout)


def session_of(model: Path | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options)


def count_macs(path: Path, feeds: Arrays) -> int:
    """From the definition of each product, at the sizes that ONNX Runtime finds in a run."""
    model = onnx.load(path)
    products = [node for node in model.graph.node if node.op_type in PRODUCTS]
    names = sorted({name for node in products for name in (*node.input[:3], node.output[0])} - {""})
    for name in names:
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [f"sizes of {name}"]))
        model.graph.output.add(name=f"sizes of {name}")
    found = session_of(model.SerializeToString(), 2).run([f"sizes of {n}" for n in names], feeds)
    sizes = {name: list(map(int, shape)) for name, shape in zip(names, found, strict=True)}
    total = 0
    for node in products:
        x, w, y = sizes[node.input[0]], sizes[node.input[1]], sizes[node.output[0]]
        if node.op_type.startswith("Conv"):
            total += math.prod(y if node.op_type == "Conv" else x) * math.prod(w[1:])
        elif node.op_type == "MatMul":
            total += math.prod(y) * x[-1]
        elif node.op_type == "Gemm":
            total += y[0] * math.prod(w)
        else:
            total += x[0] * x[1] * (math.prod(w) + math.prod(sizes[node.input[2]]))
    return total


def error(actual: list[Any], expected: list[Any]) -> float:
    if any(a.shape != b.shape for a, b in zip(actual, expected, strict=True)):
        return math.inf
    return max(
        float(np.abs(a - b).max() / np.abs(b).max()) for a, b in zip(actual, expected, strict=True)
    )


def median_ms(session: Any, feeds: Arrays, seconds: float) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    # Its threads spin for a while after a run.
    time.sleep(0.3)
    return 1e3 * statistics.median(times)


def race(path: Path, folder: Path, args: argparse.Namespace) -> float:
    """Prints the model's row, and returns our speed over ONNX Runtime's."""
    arrays = dict(np.load(path.with_suffix(".npz")))
    peer = session_of(path, args.threads)
    feeds = {spec.name: arrays.pop(spec.name) for spec in peer.get_inputs()}
    outputs = [spec.name for spec in peer.get_outputs()]
    flags = [f"--threads={args.threads}"]
    for i, (name, value) in enumerate(feeds.items()):
        np.save(folder / f"x{i}.npy", value)
        flags.append(f"--feed={name}={folder}/x{i}.npy")
    grapnel("run", path, *flags, *(f"--fetch={y}={folder}/y{i}.npy" for i, y in enumerate(outputs)))
    actual = [np.load(folder / f"y{i}.npy") for i in range(len(outputs))]
    theirs = peer.run(None, feeds)
    rounds = [
        (
            grapnel("bench", path, *flags, f"--seconds={args.seconds}", "--runs=3")["median_us"]
            / 1e3,
            median_ms(peer, feeds, args.seconds),
        )
        for _ in range(args.rounds)
    ]
    speed = statistics.median(b / a for a, b in rounds)
    cost = grapnel("cost", path, *flags, "--no-optimize")
    optimized = grapnel("optimize", path, *flags, "-o", folder / "out.onnx")
    print_row(
        path.stem,
        str(sum(group["count"] for group in cost["unknown"])),
        f"{cost['macs']:,}",
        f"{count_macs(path, feeds):,}",
        optimized["verification"]["outcome"],
        f"{error(actual, list(arrays.values()) or theirs):.0e}",
        statistics.median(a for a, _ in rounds),
        speed,
        str(len(onnx.load(folder / "out.onnx").graph.node)),
        str(len(onnxslim.slim(onnx.load(path)).graph.node)),
    )
    return speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*", help="a pattern for the models' names")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1)
    args = parser.parse_args()
    print_header(
        *("Model", "Unknown nodes", "MACs", "Counted apart", "Verified", "Error", "ms"),
        *("Speed over ONNX Runtime's", "Nodes left", "By onnxslim"),
    )
    with tempfile.TemporaryDirectory() as work:
        paths = sorted(args.folder.glob(f"{args.only}.onnx"))
        speeds = [race(path, Path(work), args) for path in paths]
    print(f"\nGeometric mean {statistics.geometric_mean(speeds):.2f}, least {min(speeds):.2f}")


if __name__ == "__main__":
    main()
