"""One model on many devices."""

import json
import math
import os
from collections.abc import Sequence
from typing import Any, Unpack

from grapnel._model import FilePath, Model, Source, opened
from grapnel._options import Comparing, split


def compare(
    model: Model | Source,
    devices: Sequence[FilePath] = (),
    precisions: Sequence[str] = (),
    batches: Sequence[int] = (),
    *,
    max_time_us: float = math.inf,
    max_bytes: int = 2**63 - 1,
    **options: Unpack[Comparing],
) -> dict[str, Any]:
    """Prices each combination. The result has the keys of `grapnel compare --json`, and `notes`."""
    if isinstance(devices, str) or isinstance(precisions, str):
        raise TypeError("devices and precisions are lists of names")
    prices = options.pop("prices", "")
    interface, settings = split(options, Comparing)
    native, feeds = opened(model, interface, price_only=True)
    report: dict[str, Any] = json.loads(
        native.compare(
            [os.fspath(device) for device in devices],
            list(precisions),
            list(batches),
            # To the library, a limit of zero means none.
            max_time_us or 1e-300,
            int(max_bytes) or 1,
            os.fspath(prices),
            settings,
            feeds,
        )
    )
    return report
