"""Serving a language model."""

import os
from collections.abc import Sequence
from typing import Unpack

from grapnel import _core
from grapnel._model import FilePath, Model, opened
from grapnel._options import Serving, check_keywords, filled
from grapnel._report import Report


def capacity(
    model: Model | FilePath, device: FilePath | Sequence[FilePath] = (), **options: Unpack[Serving]
) -> Report:
    """How fast a card serves the model, or the cheapest of several cards that are fast enough.

    The result has the keys of `grapnel capacity --json`, and `notes`. A `Model` keeps the prices of
    each card and layout, so later questions about those are quick.
    """
    check_keywords(options, Serving)
    devices = [device] if isinstance(device, str | os.PathLike) else device
    names = [os.fspath(name) for name in devices]
    question = filled(_core.CapacityOptions(), {**options, "devices": names})
    return Report.parse(opened(model, {}, price_only=True)[0].capacity(question))
