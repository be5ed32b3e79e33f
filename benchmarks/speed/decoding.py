"""Times a language model's prefill and its decoding, through the installed Python package."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import grapnel
from benchmarks.common.measure import print_header, print_row


def seconds_for(session: grapnel.Session, first: int, count: int) -> float:
    feeds = {
        "input_ids": np.random.default_rng(first).integers(1000, size=(1, count)),
        "attention_mask": np.ones((1, first + count), np.int64),
        "position_ids": np.arange(first, first + count)[None],
    }
    start = time.perf_counter()
    session.run(feeds)
    return time.perf_counter() - start


def rates(session: grapnel.Session, prompt: int, steps: int) -> tuple[float, float]:
    """Tokens a second: of a whole prompt, and of single ones after a short prompt."""
    session.reset()
    prefill = prompt / seconds_for(session, 0, prompt)
    session.reset()
    seconds_for(session, 0, 16)
    return prefill, 1 / statistics.median(seconds_for(session, 16 + i, 1) for i in range(steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="folders, or what quantize wrote")
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print_header("Model", "Precision", "Prefill, tokens/s", "Decoding")
    for model in args.models:
        sessions = {
            precision: grapnel.Session(model, state=True, threads=args.threads, precision=precision)
            for precision in ("fp32", "int8")
        }
        rounds = [
            [rates(session, args.prompt, args.steps) for session in sessions.values()]
            for _ in range(args.rounds)
        ]
        for precision, medians in zip(sessions, np.median(rounds, axis=0), strict=True):
            print_row(model.stem, precision, *medians)


if __name__ == "__main__":
    main()
