"""What the machine can do at best. Each is a timer, so that it drifts with the other runners."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from benchmarks.common.race import ROOT, Sample, Timer, call_timer


@cache
def loops() -> Any:
    library = ctypes.CDLL(str(ROOT / "bazel-bin/benchmarks/limits.so"))
    library.multiply.argtypes = ctypes.c_int, ctypes.c_int64
    library.multiply.restype = ctypes.c_int64
    library.read_lines.argtypes = ctypes.c_void_p, ctypes.c_int64
    return library


def scaled_timer(loop: Callable[[int], object], threads: int, factor: float) -> Timer:
    pool = ThreadPoolExecutor(threads)
    timer = call_timer(lambda: list(pool.map(loop, range(threads))))
    return lambda _: Sample(factor * timer(0.03).ms)


def multiplying_timer(macs: int, bits: int, threads: int) -> Timer:
    """The time of so many multiply-adds at the peak rate."""
    repeats = 5_000_000
    each = loops().multiply(bits, repeats)
    if each == 0:
        raise RuntimeError(f"this processor has no product of {bits} bits")
    return scaled_timer(lambda _: loops().multiply(bits, repeats), threads, macs / each / threads)


def reading_timer(size: int, threads: int) -> Timer:
    """The time to read so many bytes, from the caches as far as they fit there."""
    shares = np.ones((threads, size // 8 // threads), np.uint64)
    return scaled_timer(
        lambda i: loops().read_lines(shares[i].ctypes.data, shares[i].size), threads, 1
    )
