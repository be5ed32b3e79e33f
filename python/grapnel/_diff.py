"""What changed between two models."""

from typing import Unpack

from grapnel import _core
from grapnel._model import Model, Source, opened
from grapnel._options import Running, split
from grapnel._report import Report


def diff(
    before: Model | Source,
    after: Model | Source,
    *,
    max_slowdown: float | None = None,
    **options: Unpack[Running],
) -> Report:
    """Lines up two models' steps. The result has the keys of `grapnel diff --json`, and `notes`.

    The options hold for both models. `max_slowdown` is a share such as 0.05, and decides `passed`.
    """
    interface, settings = split(options, Running)
    estimator = _core.Estimator.create(settings)
    was, first_feeds = opened(before, interface, price_only=True)
    now, second_feeds = opened(after, interface, price_only=True)
    # A model that was loaded here has the feeds already.
    return Report.parse(estimator.diff(was, now, first_feeds or second_feeds, max_slowdown))
