"""Transformers, beside ONNX Runtime and OpenVINO.

Each case is a folder with a model.onnx, and a case.json that names PyTorch's inputs and outputs.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import onnx_runners as runners
from benchmarks.common.cases import Case
from benchmarks.common.measure import GRAPNEL, measure, print_header, print_row, print_summary
from benchmarks.common.onnx_runners import Arrays, grapnel

PEERS = ("ONNX Runtime", "OpenVINO")


def with_context(feeds: Arrays, context: int) -> Arrays:
    """A decoder's feeds, for a prompt of this length or for one token after such a prompt."""
    random = np.random.default_rng(0)
    tokens, past = (1, context) if feeds["input_ids"].shape[1] == 1 else (context, 0)
    longer = {
        "input_ids": random.integers(1000, 20000, (1, tokens)),
        "attention_mask": np.ones((1, past + tokens), np.int64),
        "position_ids": np.arange(past, past + tokens)[None],
    }
    for name, cache in feeds.items():
        if name not in longer:
            longer[name] = random.normal(size=(1, cache.shape[1], past, cache.shape[3])).astype("f")
    return longer


def with_fused_ops(model: Path, folder: Path) -> Path:
    """Through ONNX Runtime's own optimizer for transformers."""
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(model), "bert", opt_level=0).save_model_to_file(str(folder / "fused.onnx"))
    return folder / "fused.onnx"


def race(case: Case, folder: Path, args: argparse.Namespace) -> tuple[float, float]:
    """Prints the case's row. Gives our lead, and ONNX Runtime's speed-up on our output."""
    model = case.folder / "model.onnx"
    feeds = {name: np.load(file) for name, file in case.inputs.items()}
    expected = [np.load(file) for file in case.outputs.values()]
    peers = {"ONNX Runtime": runners.in_onnxruntime(model, args.threads)}
    if args.context:
        feeds = with_context(feeds, args.context)
        expected = peers["ONNX Runtime"](feeds)
    flags = [*runners.feed_flags(feeds, folder), f"--threads={args.threads}"]
    try:
        peers["OpenVINO"] = runners.in_openvino(model, args.threads, feeds)
    except RuntimeError as error:
        print(f"OpenVINO refuses {case.name}: {str(error)[-200:]}", file=sys.stderr)
    if args.fused_ops:
        peers["fused ops"] = runners.in_onnxruntime(with_fused_ops(model, folder), args.threads)
    rivals, verified = list(peers), ""
    if args.optimize:
        report = grapnel("optimize", model, *flags, "-o", folder / "out.onnx")
        verified = report["verification"]["outcome"]
        peers["our output"] = runners.in_onnxruntime(folder / "out.onnx", args.threads)
    for name, run in peers.items():
        assert runners.largest_error(run(feeds), expected) < 2e-3, f"{name} is wrong"
    actual = runners.grapnel_outputs(model, list(case.outputs), folder, *flags)
    timers = runners.peer_timers(peers, feeds)
    rounds = runners.take_turns(
        {"Grapnel": runners.grapnel_timer(model, *flags), **timers}, args.rounds, args.seconds
    )
    lead = min(rounds.speedup("Grapnel", name) for name in rivals)
    gain = rounds.speedup("our output", "ONNX Runtime") if args.optimize else 1
    cost, ms = grapnel("cost", model, *flags), rounds.ms("Grapnel")
    memory = []
    if args.context:
        np.savez(folder / "feeds.npz", **feeds)
        worker = [sys.executable, runners.__file__]
        memory = [measure([GRAPNEL, "run", model, *flags, "--json"]).peak_mib]
        memory += [measure([*worker, x, model, folder / "feeds.npz"]).peak_mib for x in PEERS]
    print_row(
        case.name,
        f"{runners.largest_error(actual, expected):.0e}",
        verified,
        str(sum(node["op"] == "softmax" for node in cost["nodes"])),
        ms,
        *(rounds.ms(name) if name in peers else "" for name in (*PEERS, "fused ops")),
        lead,
        gain if args.optimize else "",
        2 * cost["macs"] / ms / 1e6,
        cost["bytes"] / ms / 1e6,
        *(f"{cost['time_us'] / 1e3 / x - 1:+.0%}" for x in (ms, rounds.least_ms("Grapnel"))),
        " / ".join(f"{peak:.0f}" for peak in memory),
    )
    return lead, gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--context", type=int, help="for decoders: so many tokens, and the memory")
    parser.add_argument("--optimize", action="store_true", help="verify, and time our output")
    parser.add_argument("--fused-ops", action="store_true", help="for encoders: one more peer")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5)
    args = parser.parse_args()
    print_header(
        *("Case", "Error", "Verified", "Loose softmaxes", "Grapnel, ms", *PEERS, "with fused ops"),
        *("Lead", "ONNX Runtime on our output", "GFLOP/s", "GB/s", "Price's error"),
        *("against the fastest round", "MiB"),
    )
    with tempfile.TemporaryDirectory() as work:
        rows = [race(Case.load(folder), Path(work), args) for folder in args.cases]
    for title, ratios in zip(("Lead", "On our output"), zip(*rows, strict=True), strict=True):
        print_summary(title, ratios)


if __name__ == "__main__":
    main()
