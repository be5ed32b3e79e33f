"""One model shared between devices."""

import os
from collections.abc import Sequence
from typing import Unpack

from grapnel._model import FilePath, Model, Source, opened
from grapnel._options import Placing, split
from grapnel._report import Report


def place(
    model: Model | Source,
    devices: Sequence[FilePath],
    *,
    link_gbps: float | None = None,
    link_us: float | None = None,
    max_bytes: int = 2**63 - 1,
    **options: Unpack[Placing],
) -> Report:
    """Gives each node a device. The inputs and the outputs are on the first."""
    if isinstance(devices, str):
        raise TypeError("devices is a list of names")
    if link_gbps == 0:
        raise ValueError("the link's speed must be above 0")
    interface, settings = split(options, Placing)
    native, feeds = opened(model, interface, price_only=True)
    # To the library, zero means the default.
    latency_us = 0 if link_us is None else link_us or 1e-300
    names = [os.fspath(device) for device in devices]
    return Report.parse(
        native.place(names, link_gbps or 0, latency_us, int(max_bytes) or 1, settings, feeds)
    )
