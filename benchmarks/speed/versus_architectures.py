"""Races the models that export_architectures.py wrote against OpenVINO and ONNX Runtime.

In int8 all three run the one file that ONNX Runtime's quantize_static makes. ONNX Runtime has no
bf16 on x86, and stays out of that race. An error is the root mean square of the difference from
ONNX Runtime's result in fp32, over that result's standard deviation.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import onnx_runners as runners
from benchmarks.common.measure import print_header, print_row, print_summary
from benchmarks.speed.versus_quantized import quantize_in_peer

COPYING_KERNELS = ("strided copy", "patch copy", "row gather")


def quantized(model: Path, feeds: runners.Arrays) -> Path:
    path = model.parent / "int8" / model.name
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        quantize_in_peer(model, path, [feeds])
    return path


def race(model: Path, folder: Path, args: argparse.Namespace) -> float:
    feeds = dict(np.load(model.with_suffix(".npz")))
    (expected,) = runners.in_onnxruntime(model, args.threads)(feeds)
    flags = [*runners.feed_flags(feeds, folder), f"--threads={args.threads}"]
    in_bf16 = args.precision == "bf16"
    if in_bf16:
        flags.append("--precision=bf16")
    if args.precision == "int8":
        model = quantized(model, feeds)
    peers = {}
    try:
        peers["OpenVINO"] = runners.in_openvino(model, args.threads, feeds, in_bf16)
    except RuntimeError:
        print(f"OpenVINO cannot compile {model.name}", file=sys.stderr)
    if not in_bf16:
        peers["ONNX Runtime"] = runners.in_onnxruntime(model, args.threads)
    timers = {"Grapnel": runners.grapnel_timer(model, *flags)}
    timers |= runners.peer_timers(peers, feeds)
    rounds = runners.take_turns(timers, args.rounds, args.seconds)
    lead = min(rounds.speedup("Grapnel", name) for name in peers)

    results = runners.grapnel_outputs(model, ["y"], folder, *flags)
    results += next(iter(peers.values()))(feeds)
    errors = [runners.rms_error(y, expected) / expected.std() for y in results]
    profile = runners.grapnel("bench", model, *flags, "--profile", "--runs=3", "--seconds=0.1")
    nodes, work = profile["nodes"], runners.grapnel("cost", model)["macs"]
    copying = sum(node["median_us"] for node in nodes if node["kernel"] in COPYING_KERNELS)
    print_row(
        model.stem,
        *(
            rounds.ms(name) if name in timers else ""
            for name in ("Grapnel", "OpenVINO", "ONNX Runtime")
        ),
        lead,
        f"{2 * work / rounds.ms('Grapnel') / 1e6:.0f}",
        f"{copying / sum(node['median_us'] for node in nodes):.0%}",
        *(f"{error:.0e}" for error in errors),
    )
    return lead


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="each with its feeds beside it")
    parser.add_argument("--precision", choices=("fp32", "bf16", "int8"), default="fp32")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3)
    args = parser.parse_args()
    print_header(
        *("Model", "Grapnel, ms", "OpenVINO", "ONNX Runtime", "Lead", "G operations/s", "Copies"),
        *("Error", "The first peer's"),
    )
    with tempfile.TemporaryDirectory() as work:
        leads = [race(model, Path(work), args) for model in args.models]
    print_summary("Lead", leads)


if __name__ == "__main__":
    main()
