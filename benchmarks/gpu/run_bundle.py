"""Tests, sanitizes and measures the GPU backend in under ten minutes. Needs NumPy and PyTorch."""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
Command = Sequence[str | Path]


def launcher(program: str) -> Path:
    """A script that gives a program our libraries and those of NVIDIA's wheels. Python must not get
    them, since PyTorch has its own."""
    wheels = [lib for site in sys.path if site for lib in sorted(Path(site).glob("nvidia/*/lib"))]
    libraries = shlex.quote(":".join(map(str, [HERE / "lib", *wheels])))
    script = HERE / f"{program}.sh"
    script.write_text(
        f"#!/bin/sh\nexport LD_LIBRARY_PATH={libraries}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}\n"
        f'exec {shlex.quote(str(HERE / program))} "$@"\n'
    )
    script.chmod(0o755)
    return script


def run_together(parts: Mapping[str, Command], seconds: float, out: Path) -> dict[str, str]:
    """The outcome of each part. What it printed is in out/PART.log."""
    started, outcomes, running = time.monotonic(), {}, {}
    for name, command in parts.items():
        with (out / f"{name}.log").open("w") as log:
            try:
                running[name] = subprocess.Popen(
                    command, stdout=log, stderr=log, start_new_session=True
                )
            except FileNotFoundError:
                outcomes[name] = f"FAILED: {command[0]} is missing"
    for name, process in running.items():
        try:
            failed = process.wait(max(started + seconds - time.monotonic(), 0)) != 0
            outcomes[name] = "FAILED" if failed else f"passed in {time.monotonic() - started:.0f} s"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            outcomes[name] = f"FAILED: stopped after {seconds:.0f} s"
        tail = (out / f"{name}.log").read_text(errors="replace").splitlines()[-16:]
        print(f"\n== {name}", *(line[:160] for line in tail), sep="\n", flush=True)
    return outcomes


def sanitizer_part(tests: Path) -> Command:
    """It sees an overrun only at the end of an allocation, so each tensor gets its own."""
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--target-processes=all"]
    ours = ["--gtest_filter=*OwnKernels*/Card:*Composites.A*Launch*/Card", "--gtest_brief=1"]
    return ["env", "GRAPNEL_CUDA_SEPARATE_TENSORS=1", *sanitizer, tests, *ours]


def sanitizer_refusal(log: Path) -> str | None:
    """What it said, if it cannot watch this card at all, as on many virtual machines."""
    refusal = re.search(
        r"=+ Error: (Device not supported|Failed to initialize).*", log.read_text(errors="replace")
    )
    return refusal[0].lstrip("= ") if refusal else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the logs and timings.csv")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses")
    parser.add_argument("--seconds", type=float, default=570, help="for everything")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + args.seconds
    os.environ["XDG_CACHE_HOME"] = str(HERE / "cache")
    os.environ["PYTHONPATH"] = os.pathsep.join([str(HERE), *sys.path])
    grapnel, tests, device = launcher("grapnel"), launcher("cuda_test"), f"--device={args.device}"
    card = "Card" if args.device == "cuda" else "Emulated"
    # Tests skip themselves without a card, which here must not pass for success.
    os.environ["GRAPNEL_TESTS_NEED_CARD"] = "1"

    checks: dict[str, Command] = {"tests": [tests, f"--gtest_filter=*/{card}", "--gtest_brief=1"]}
    if args.device == "cuda":
        checks["sanitizer"] = sanitizer_part(tests)
    outcomes = run_together(checks, args.seconds / 5, args.out)
    if "sanitizer" in checks and (refusal := sanitizer_refusal(args.out / "sanitizer.log")):
        outcomes["sanitizer"] = f"skipped: {refusal}"

    pytorch = [sys.executable, str(HERE / "benchmarks/gpu/versus_pytorch.py"), str(grapnel), device]
    pytorch += [f"--predictions={args.out}"]
    if args.device == "cpu":
        pytorch += ["--cases", "resnet:1", "bert:1", "decoder:1", "training:2"]
    outcomes |= run_together({"pytorch": pytorch}, 0.65 * args.seconds, args.out)

    for graph in sorted(HERE.glob("graph*")):
        profile: Command = [grapnel, "bench", graph, device, "--profile", "--rows=0"]
        outcomes |= run_together({graph.stem: profile}, (deadline - time.monotonic()) / 2, args.out)

    left = deadline - time.monotonic()
    sweep: Command = [
        sys.executable,
        HERE / "benchmarks/gpu/convolution_sweep.py",
        grapnel,
        args.out / "timings.csv",
    ]
    flags = [
        device,
        f"--seconds={left - 5}",
        *(f"--shapes={path}" for path in HERE.glob("shapes.csv")),
    ]
    outcomes |= run_together({"sweep": [*sweep, *flags]}, left, args.out)

    print("", *(f"{name:10} {outcome}" for name, outcome in outcomes.items()), sep="\n")
    return any(outcome.startswith("FAILED") for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
