"""Races the models that export_architectures.py wrote against OpenVINO and ONNX Runtime.

In int8 all three run one file: that of ONNX Runtime's quantize_static, or with `nncf` that of NNCF.
An error is the root mean square of the difference from ONNX Runtime's result in fp32, over that
result's standard deviation.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.common import limits, runners
from benchmarks.common.race import Rounds, call_timer, grapnel, grapnel_timer
from benchmarks.common.report import Cell, Table

COPYING_KERNELS = ("strided copy", "patch copy", "row gather")
BITS = {"fp32": 32, "bf16": 16, "int8": 8, "nncf": 8}
STOCK = "ONNX Runtime on our output"


def share_of_copies(model: Path, flags: list[str]) -> float:
    nodes = grapnel("bench", model, *flags, "--profile", "--runs=3", "--seconds=0.1")["nodes"]
    copying = sum(node["median_us"] for node in nodes if node["kernel"] in COPYING_KERNELS)
    return float(copying / sum(node["median_us"] for node in nodes))


def race(model: Path, folder: Path, args: argparse.Namespace) -> list[Cell]:
    graph, in_bf16 = onnx.load(model).graph, args.precision == "bf16"
    batch = graph.input[0].type.tensor_type.shape.dim[0].dim_value or None
    feeds = {name: x[:batch] for name, x in np.load(model.with_suffix(".npz")).items()}
    (expected,) = runners.in_onnxruntime(model, args.threads)(feeds)
    macs = grapnel("cost", model, "--no-optimize")["macs"]
    flags = [*runners.feed_flags(feeds, folder), f"--threads={args.threads}"]
    flags += ["--precision=bf16"] * in_bf16
    if args.precision in runners.QUANTIZERS:
        try:
            model = runners.quantized(model, feeds, args.precision)
        except AttributeError as error:  # As NNCF's SmoothQuant raises for some matmuls.
            print(f"{model.name} cannot be quantized: {error}", file=sys.stderr)
            return []
    peers = runners.in_peers(model, args.threads, feeds, in_bf16)
    if not peers:
        return []
    if args.stock:
        grapnel("optimize", model, "-o", folder / "out.onnx", "--no-verify")
        peers[STOCK] = runners.in_onnxruntime(folder / "out.onnx", args.threads)
    results = runners.grapnel_outputs(model, [graph.output[0].name], folder, *flags)
    results += [run(feeds)[0] for run in peers.values()]
    errors = [runners.rms_error(y, expected) / expected.std() for y in results]
    if args.precision == "fp32" and not np.max(errors) < 1e-4:
        raise ValueError(f"a runner gets {model.name} wrong: {errors}")

    timers = {"Peak": limits.multiplying_timer(macs, BITS[args.precision], args.threads)}
    timers["Grapnel"] = grapnel_timer(model, *flags)
    timers |= {name: call_timer(run, feeds) for name, run in peers.items()}
    rounds = Rounds(timers, args.rounds, args.seconds)
    *times, lead = rounds.result("Grapnel", args.peers)
    return [
        *times,
        # A lead over the slower peer alone would flatter the mean.
        lead if "OpenVINO" in peers else f"({lead:.2f})",
        rounds.share_of_peak("Grapnel", "Peak"),
        f"{share_of_copies(model, flags):.0%}",
        *([rounds.speedup(STOCK, "ONNX Runtime")] if args.stock else []),
        *(f"{error:.2g}" for error in errors[:2] if args.precision != "fp32"),
    ]


def main() -> None:
    parser = runners.race_parser(__doc__, rounds=5, seconds=0.1)
    parser.add_argument("models", type=Path, nargs="+", help="each with its feeds beside it")
    parser.add_argument("--precision", choices=BITS, default="fp32")
    parser.add_argument("--stock", action="store_true", help="time `optimize`'s output too")
    args = parser.parse_args()
    args.peers = runners.PEERS[: 1 if args.precision == "bf16" else None]
    titles = ["Model", "Grapnel, ms", *args.peers, "Lead", "Share of peak", "Copies"]
    titles += [STOCK] * args.stock + ["Error", "The peer's"] * (args.precision != "fp32")
    with tempfile.TemporaryDirectory() as work, Table(*titles, ratios=("Lead", STOCK)) as table:
        for model in args.models:
            if cells := race(model, Path(work), args):
                table.add(model.stem, *cells)


if __name__ == "__main__":
    main()
