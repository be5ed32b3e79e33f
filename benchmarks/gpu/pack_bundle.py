"""Packs the CUDA build, its tests and its benchmarks for a host with no Bazel and no network."""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
PROGRAMS = ["cli/grapnel", "tests/cuda_test"]
MOST_BYTES = 64 << 20


def add_program(program: Path, bundle: Path) -> None:
    """With the libraries that it takes from the build environment."""
    subprocess.run(["strip", program, "-o", bundle / program.name], check=True)
    listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
    for name, path in re.findall(r"(\S+) => (/.*) \(", listing):
        if Path(path).is_relative_to(os.environ["CONDA_PREFIX"]):
            subprocess.run(["strip", path, "-o", bundle / "lib" / name], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("out/grapnel-gpu.tar.xz"))
    parser.add_argument("--shapes", type=Path, help="a CSV of convolutions for the sweep")
    parser.add_argument(
        "--graphs", type=Path, nargs="+", default=[], help="small models to profile"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch, "grapnel-gpu")
        (bundle / "lib").mkdir(parents=True)
        for program in PROGRAMS:
            add_program(HERE.parents[1] / "bazel-bin" / program, bundle)
        for folder in ("common", "gpu"):
            shutil.copytree(HERE.parent / folder, bundle / "benchmarks" / folder)
        shutil.copy(HERE / "run_bundle.py", bundle / "run.py")
        if args.shapes:
            shutil.copy(args.shapes, bundle / "shapes.csv")
        for index, graph in enumerate(args.graphs):
            shutil.copy(graph, bundle / f"graph{index}{graph.suffix}")
        archive = Path(scratch, "bundle.tar.xz")
        subprocess.run(
            ["tar", "-C", scratch, "-I", "xz -T0 -3", "-cf", archive, bundle.name], check=True
        )
        size = archive.stat().st_size
        if size >= MOST_BYTES:
            raise SystemExit(
                f"the bundle would be {size >> 20} MiB, and the limit is {MOST_BYTES >> 20}"
            )
        args.output.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(archive, args.output)
    print(f"wrote {args.output}, {size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
