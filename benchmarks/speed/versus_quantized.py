"""Quantizes the models that export_classifiers.py wrote, beside ONNX Runtime's quantize_static."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from onnxruntime import quantization

from benchmarks.common import onnx_runners as runners
from benchmarks.common.measure import print_header, print_row, print_summary
from benchmarks.common.onnx_runners import Arrays, grapnel

CALIBRATING = 32  # The other samples are only scored.


def quantize_in_peer(model: Path, output: Path, runs: list[Arrays]) -> None:
    """As its documentation advises for x86: unsigned activations, and weights by channel."""
    reader = SimpleNamespace(get_next=partial(next, iter(runs), None))
    quantization.quantize_static(
        model, output, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def agreement(model: Path, runs: list[Arrays], expected: Any) -> tuple[str, str]:
    """The scores' error over their standard deviation, and how often the top class is the same."""
    run = runners.in_onnxruntime(model, 2)
    scores = np.concatenate([run(feeds)[0] for feeds in runs])
    error = runners.rms_error(scores, expected) / expected.std()
    return f"{error:.3f}", f"{np.mean(scores.argmax(-1) == expected.argmax(-1)):.0%}"


def race(model: Path, folder: Path, args: argparse.Namespace) -> float:
    samples = dict(np.load(model.with_suffix(".npz")))
    count = len(next(iter(samples.values())))
    runs = [{name: x[i : i + 1] for name, x in samples.items()} for i in range(count)]
    ours, theirs, threads = (
        folder / "ours.onnx",
        folder / "theirs.onnx",
        f"--threads={args.threads}",
    )
    np.savez(folder / "data.npz", **{name: x[:CALIBRATING] for name, x in samples.items()})
    limit = [f"--max-error={args.max_error}"] if args.max_error else []
    report = grapnel("quantize", model, "-o", ours, "--data", folder / "data.npz", threads, *limit)
    quantize_in_peer(model, theirs, runs[:CALIBRATING])
    in_floats = runners.in_onnxruntime(model, args.threads)
    expected = np.concatenate([in_floats(feeds)[0] for feeds in runs[CALIBRATING:]])

    feeds = runs[-1]
    flags = [*runners.feed_flags(feeds, folder), threads]
    peers = {
        "ONNX Runtime": runners.in_onnxruntime(theirs, args.threads),
        "OpenVINO": runners.in_openvino(theirs, args.threads, feeds),
    }
    timers = {
        "int8": runners.grapnel_timer(ours, *flags),
        "fp32": runners.grapnel_timer(model, *flags),
    }
    timers |= runners.peer_timers(peers, feeds)
    rounds = runners.take_turns(timers, args.rounds, args.seconds)
    lead = min(rounds.speedup("int8", name) for name in peers)
    (result,) = runners.grapnel_outputs(ours, ["scores"], folder, *flags)
    print_row(
        model.stem,
        f"{report['quantized_layers']} of {len(report['layers'])}",
        *(rounds.ms(name) for name in timers),
        rounds.speedup("int8", "fp32"),
        lead,
        *agreement(ours, runs[CALIBRATING:], expected),
        *agreement(theirs, runs[CALIBRATING:], expected),
        f"{runners.rms_error(result, expected[-1]) / expected.std():.3f}",
        f"{report['after_us'] / 1e3 / rounds.ms('int8') - 1:+.0%}",
    )
    return lead


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="each with its samples beside it")
    parser.add_argument("--max-error", type=float)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5)
    args = parser.parse_args()
    print_header(
        *("Model", "Layers in int8", "int8, ms", "fp32", "ONNX Runtime", "OpenVINO", "Over fp32"),
        *("Lead", "Error", "Same class", "Peer's error", "Same class", "Our kernels' error on one"),
        "Price's error",
    )
    with tempfile.TemporaryDirectory() as work:
        leads = [race(model, Path(work), args) for model in args.models]
    print_summary("Lead", leads)


if __name__ == "__main__":
    main()
