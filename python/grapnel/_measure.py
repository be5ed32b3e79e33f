"""Timing work on this host."""

import os
from collections.abc import Sequence
from typing import Unpack

from grapnel import _core
from grapnel._model import FilePath, Model, Source, opened
from grapnel._options import Running, split
from grapnel._report import Report


def bench(
    model: Model | Source,
    *,
    seconds: float = 2,
    runs: int = 5,
    profile: bool = False,
    **options: Unpack[Running],
) -> Report:
    """Runs a model for about `seconds`, and at least `runs` times. `profile` times each node."""
    if runs < 1:
        raise ValueError("it needs at least one run")
    interface, settings = split(options, Running)
    native, feeds = opened(model, interface)
    # To the library, zero means the default.
    return Report.parse(native.bench(seconds or 1e-9, runs, profile, settings, feeds))


def calibrate_model(
    model: Model | Source,
    output: FilePath | None = None,
    *,
    seconds: float = 5,
    **options: Unpack[Running],
) -> Report:
    """Adds the times of a model's layers to the profile, for prices at its other sizes."""
    interface, settings = split(options, Running)
    native, feeds = opened(model, interface)
    return Report.parse(native.calibrate(os.fspath(output or ""), seconds, settings, feeds))


def calibrate(
    output: FilePath | None = None,
    *,
    seconds: float = 160,
    threads: int = 0,
    timings: FilePath | Sequence[FilePath] = (),
    cards: str | Sequence[str] = (),
    credit: str = "",
) -> Report:
    """Measures this host, or with `timings` fits a card's, and writes the profile.

    By default a host's goes where the device "cpu" finds it.
    """
    tables = [timings] if isinstance(timings, str | os.PathLike) else timings
    return Report.parse(
        _core.calibrate(
            os.fspath(output or ""),
            seconds,
            threads,
            [os.fspath(table) for table in tables],
            [cards] if isinstance(cards, str) else list(cards),
            credit,
        )
    )
