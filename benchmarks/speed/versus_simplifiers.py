"""Optimizes ONNX models beside onnxsim and onnxslim, and checks Grapnel against ONNX Runtime."""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxsim
import onnxslim
from numpy.typing import NDArray

from benchmarks.common.measure import GRAPNEL, print_header, print_row
from benchmarks.common.onnx_models import hub_models, light_models, models_in, random_feeds

Outputs = list[NDArray[np.generic]]


def grapnel(*arguments: str | Path) -> None:
    subprocess.run([GRAPNEL, *arguments], check=True, capture_output=True)


# Each reads a file and writes one, and checks nothing. The peers' times leave out starting Python.
TOOLS: dict[str, Callable[[Path, Path], None]] = {
    "Grapnel": lambda model, out: grapnel("optimize", model, "-o", out, "--no-verify"),
    "onnxsim": lambda model, out: onnx.save(onnxsim.simplify(onnx.load(model))[0], out),
    "onnxslim": lambda model, out: onnx.save(onnxslim.slim(onnx.load(model)), out),
}


def largest_error(actual: Outputs, expected: Outputs) -> float:
    return max(
        float(
            np.abs(got.astype(float) - want.astype(float)).max() / np.abs(want.astype(float)).max()
        )
        for got, want in zip(actual, expected, strict=True)
    )


def errors(model: Path, optimized: Path, folder: Path) -> list[str]:
    """Of `run`, and of ONNX Runtime on the optimized model."""
    proto = onnx.load(model)
    onnx.checker.check_model(optimized, full_check=True)
    feeds, names = random_feeds(proto, batch=2), [output.name for output in proto.graph.output]
    expected, after = (
        onnxruntime.InferenceSession(path).run(names, feeds) for path in (model, optimized)
    )
    flags = [f"--fetch={name}={folder}/y{i}.npy" for i, name in enumerate(names)]
    for i, (name, value) in enumerate(feeds.items()):
        np.save(folder / f"x{i}.npy", value)
        flags.append(f"--feed={name}={folder}/x{i}.npy")
    grapnel("run", model, *flags)
    ours = [np.load(folder / f"y{i}.npy") for i in range(len(names))]
    return [f"{largest_error(outputs, expected):.0e}" for outputs in (ours, after)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder of .onnx files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=Path("out/hub"), help="for downloads")
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    columns = [f"{tool}, {what}" for what in ("nodes", "ms", "MB") for tool in TOOLS]
    print_header("Model", "nodes", *columns, "error of run", "of optimize")
    totals = np.zeros(1 + len(columns))
    for name, model in (models_in(args.models) | light_models() | hub_models(args.cache)).items():
        with tempfile.TemporaryDirectory() as folder:
            outs = {tool: Path(folder, f"{tool}.onnx") for tool in TOOLS}
            seconds: dict[str, list[float]] = {tool: [] for tool in TOOLS}
            for _ in range(args.rounds):
                for tool, optimize in TOOLS.items():
                    outs[tool].unlink(missing_ok=True)
                    start = time.perf_counter()
                    optimize(model, outs[tool])
                    seconds[tool].append(time.perf_counter() - start)
            row = [len(onnx.load(path).graph.node) * 1.0 for path in (model, *outs.values())]
            row += [1e3 * statistics.median(times) for times in seconds.values()]
            row += [out.stat().st_size / 1e6 for out in outs.values()]
            totals += row
            print_row(name, *row, *errors(model, outs["Grapnel"], Path(folder)))
    print_row("Total", *totals, "", "")


if __name__ == "__main__":
    main()
