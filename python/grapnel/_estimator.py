"""Prices of ops and models."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from grapnel import _core
from grapnel._model import Model, Source, opened
from grapnel._options import Execution, Interface, Running, Tuning, split
from grapnel._report import Report
from grapnel._tensors import Feed, TensorSpec, dtype_name, fed

Attribute = str | float | Sequence[int]
_TOTALS = ("time_us", "low_us", "high_us", "macs", "flops", "bytes", "peak_bytes")


@dataclass
class ModuleCost:
    time_us: float = 0
    macs: int = 0
    flops: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Cost:
    """For a whole model, `report` has the keys of `grapnel cost --json`, and `notes`.

    An Estimator prices a loaded Model quickly, and makes its report only when that is first read.
    """

    time_us: float
    low_us: float
    high_us: float
    macs: int
    flops: int
    bytes: int
    peak_bytes: int
    report: Report = field(default_factory=Report, repr=False, compare=False)

    def _defer_report(self, make: Callable[[], Report]) -> "Cost":
        del vars(self)["report"]
        vars(self)["_make_report"] = make
        return self

    if not TYPE_CHECKING:  # A checker would take any name for an attribute.

        def __getattr__(self, name: str) -> Report:
            if name != "report" or "_make_report" not in vars(self):
                raise AttributeError(f"'Cost' object has no attribute {name!r}")
            return vars(self).setdefault("report", self._make_report())

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_TOTALS, "report")}

    @property
    def lower_bound(self) -> bool:
        """Whether some work is unknown, so that the true time and memory may be any larger."""
        return math.isinf(self.high_us)

    def _repr_html_(self) -> str | None:
        return self.report._repr_html_()

    def by_module(self) -> dict[str, ModuleCost]:
        """For a model from PyTorch, by the names of `named_modules()`. Each includes its children.

        A fused op counts for the module of its core, such as the convolution.
        """
        modules: dict[str, ModuleCost] = {}
        for node in self.report.get("nodes", []):
            module, slash, _ = (node["replaced"] or [node["name"]])[0].partition("/")
            path = module.split(".") if slash and module else []
            for depth in range(len(path) + 1):
                total = modules.setdefault(".".join(path[:depth]), ModuleCost())
                for name in vars(total):
                    setattr(total, name, getattr(total, name) + node[name])
        return modules


def _cost_of(native: _core.Cost) -> Cost:
    return Cost(*(getattr(native, name) for name in _TOTALS))


def _price(native: _core.Estimator, model: Model | Source, interface: Mapping[str, Any]) -> Cost:
    report = Report.parse(native.price(*opened(model, interface, price_only=True)))
    totals = {name: report[name] for name in _TOTALS}
    if report["lower_bound"]:
        totals["high_us"] = math.inf  # JSON has no infinity.
    return Cost(**totals, report=report)


def _operand(given: Feed | TensorSpec) -> _core.Tensor:
    if not isinstance(given, TensorSpec):
        return fed("operand", given, "f32")
    sizes = None if given.shape is None else [-1 if size is None else size for size in given.shape]
    dtype = "f32" if given.dtype is None else dtype_name(given.name, np.dtype(given.dtype))
    return _core.Tensor(given.name, dtype, sizes, None)


def _attribute_text(value: Attribute) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


class Batches:
    """A model's price at any batch. Later calls reuse the work of earlier ones."""

    def __init__(self, native: _core.Batches) -> None:
        self._native = native

    def cost(self, batch: int) -> Cost:
        return _cost_of(self._native.price(batch))

    def largest(self, max_time_us: float = math.inf, max_bytes: int = 2**63 - 1) -> int:
        """Zero if no batch is within both limits. With unknown work, any other answer raises."""
        return self._native.largest(max_time_us, int(max_bytes))


class Estimator:
    """Prices for one device. Threads may share it, and a pickled copy prices the same anywhere."""

    def __init__(self, device: str | os.PathLike[str] = "cpu", **options: Unpack[Tuning]) -> None:
        self._native = _core.Estimator.create(split({**options, "device": device}, Execution)[1])

    @property
    def memory_bytes(self) -> int:
        return self._native.memory_bytes()

    def cost(self, model: Model | Source, **interface: Unpack[Interface]) -> Cost:
        """A loaded Model's later `dims` and `feeds` reuse the work of earlier ones."""
        given = split(interface, Interface)[0]
        # These make another model for each call, which would have nothing to reuse.
        if not isinstance(model, Model) or given.keys() - {"dims", "feeds"}:
            return _price(self._native, model, given)
        native, sized = self._native, opened(model, given)
        totals = _cost_of(native.totals(*sized))
        return totals._defer_report(lambda: Report.parse(native.price(*sized)))

    def batches(self, model: Model | Source, **interface: Unpack[Interface]) -> Batches:
        loaded = opened(model, split(interface, Interface)[0], price_only=True)
        return Batches(self._native.batches(*loaded))

    def op(self, op: str, /, *inputs: Feed | TensorSpec, **attributes: Attribute) -> Cost:
        """An input is an f32 shape, a TensorSpec, or an array, as sizes and axes must be."""
        operands = [_operand(given) for given in inputs]
        texts = {name: _attribute_text(value) for name, value in attributes.items()}
        return _cost_of(self._native.price_op(op, operands, texts))

    def __getstate__(self) -> str:
        return self._native.serialize()

    def __setstate__(self, state: str) -> None:
        self._native = _core.Estimator.parse(state)


def cost(model: Model | Source, **options: Unpack[Running]) -> Cost:
    """Predicts the time and memory of a model as it would run."""
    interface, settings = split(options, Running)
    return _price(_core.Estimator.create(settings), model, interface)
