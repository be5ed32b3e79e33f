"""Optimizes ONNX models beside onnxsim and onnxslim, and checks the output in ONNX Runtime."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import onnxsim
import onnxslim

from benchmarks.common import runners
from benchmarks.common.onnx_models import hub_models, light_models, models_in, random_feeds
from benchmarks.common.race import Rounds, Sample, grapnel
from benchmarks.common.report import Cell, Table

# Each reads a file and writes one, and checks nothing. The peers' times leave out starting Python.
TOOLS: dict[str, Callable[[Path, Path], object]] = {
    "Grapnel": lambda model, out: grapnel("optimize", model, "-o", out, "--no-verify"),
    "onnxsim": lambda model, out: onnx.save(onnxsim.simplify(onnx.load(model))[0], out),
    "onnxslim": lambda model, out: onnx.save(onnxslim.slim(onnx.load(model)), out),
}
PEERS = list(TOOLS)[1:]


def time_tool(tool: str, model: Path, output: Path, _: float) -> Sample:
    output.unlink(missing_ok=True)  # Replacing a file would wait for the disk.
    start = time.perf_counter()
    TOOLS[tool](model, output)
    return Sample(1e3 * (time.perf_counter() - start))


def race(model: Path, folder: Path, count: int) -> list[Cell]:
    files = {tool: folder / f"{tool}.onnx" for tool in TOOLS}
    rounds = Rounds({tool: partial(time_tool, tool, model, files[tool]) for tool in TOOLS}, count)
    onnx.checker.check_model(files["Grapnel"], full_check=True)
    feeds = random_feeds(onnx.load(model), batch=2)
    after, before = (runners.in_onnxruntime(x, 2)(feeds) for x in (files["Grapnel"], model))
    if not runners.largest_error(after, before) < 1e-4:
        raise ValueError(f"optimizing changed the results of {model.name}")
    nodes = [str(len(onnx.load(file).graph.node)) for file in (model, *files.values())]
    return [*rounds.result("Grapnel", PEERS), nodes[0], ", ".join(nodes[1:])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*", help="of more .onnx files")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=Path("out/hub"), help="for downloads")
    args = parser.parse_args()
    paths = light_models() | hub_models(args.cache)
    for folder in args.folders:
        paths |= models_in(folder)
    titles = ("Model", "Grapnel, ms", *PEERS, "Lead", "Nodes", "Nodes left by each")
    with tempfile.TemporaryDirectory() as work, Table(*titles) as table:
        for name, model in paths.items():
            table.add(name, *race(model, Path(work), args.rounds))


if __name__ == "__main__":
    main()
