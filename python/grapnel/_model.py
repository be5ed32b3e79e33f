"""Loading, optimizing and saving."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Unpack

from grapnel import _core
from grapnel._options import Interface, Optimizing, Training, Variant, filled, split
from grapnel._report import Report
from grapnel._tensors import TensorSpec, all_fed, spec_of, valued

FilePath = str | os.PathLike[str]
_FORMATS = {"ModelProto": "onnx", "GraphDef": "pb", "MetaGraphDef": "meta"}


class Message(Protocol):
    """An ONNX ModelProto, or TensorFlow's GraphDef or MetaGraphDef."""

    def SerializeToString(self) -> bytes: ...


Source = FilePath | bytes | bytearray | memoryview | Message


def _encoded(path: FilePath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError("embedded null byte")
    return encoded


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _load(source: Source, interface: Mapping[str, Any], price_only: bool) -> _core.Model:
    # The options only point to these, and to their arrays.
    feeds = all_fed(interface.get("feeds"))
    bindings = [
        valued(name, float(value) if isinstance(value, int | float) else value)
        for name, value in interface.get("bind", {}).items()
    ]
    fetches = _listed(interface.get("fetches", []))
    tags = interface.get("tags", "")
    tags = tags if isinstance(tags, str) else ",".join(tags)
    title = (
        os.fsencode(source).decode(errors="replace")
        if isinstance(source, str | os.PathLike)
        else "a model"
    )
    options = _core.LoadOptions(
        interface.get("signature", ""), feeds, bindings, fetches, price_only, tags, title
    )
    if isinstance(source, str | os.PathLike):
        return _core.Model.load(_encoded(source), options)
    if isinstance(source, bytes | bytearray | memoryview):
        # ONNX's first field is a number, and none of a GraphDef's that writers put first is.
        data = bytes(source)
        return _core.Model.parse(data, "onnx" if data.startswith(b"\x08") else "pb", options)
    kind = type(source).__name__
    if kind not in _FORMATS:
        raise TypeError(f"a model is a path, bytes, or one of {', '.join(_FORMATS)}, not {kind}")
    return _core.Model.parse(source.SerializeToString(), _FORMATS[kind], options)


def _as_asked(native: _core.Model, interface: Mapping[str, Any]) -> _core.Model:
    """Applies the arguments that a loaded model can still take."""
    if dims := {name: operator.index(size) for name, size in interface.get("dims", {}).items()}:
        native = native.with_dims(dims)
    if "trips" in interface:
        native = native.with_trips(operator.index(interface["trips"]))
    if interface.get("fp8_cache"):
        native = native.with_fp8_cache()
    training = {name: interface[name] for name in Training.__annotations__ if name in interface}
    if interface.get("train"):
        training |= {name: _listed(interface.get(name, [])) for name in ("loss", "freeze")}
        training["parallel"] = interface.get("parallel")
        native = native.training_step(filled(_core.TrainingOptions(), training))
    elif training:
        raise TypeError(f"{', '.join(sorted(training))} needs train=True")
    elif layout := interface.get("parallel"):
        native = native.with_parallel(layout)
    if "recompute_within" in interface:
        native = native.with_max_memory(operator.index(interface["recompute_within"]))
    return native


class Model:
    """A loaded model. It never changes, so threads may share it."""

    def __init__(self, source: Source, **interface: Unpack[Interface]) -> None:
        given = split(interface, Interface)[0]
        self._native = _as_asked(_load(source, given, price_only=False), given)

    @property
    def inputs(self) -> list[TensorSpec]:
        return [spec_of(tensor) for tensor in self._native.inputs()]

    @property
    def outputs(self) -> list[TensorSpec]:
        return [spec_of(tensor) for tensor in self._native.outputs()]

    def save(self, path: FilePath) -> None:
        """Writes it whole or not at all."""
        try:
            self._native.save(_encoded(path))
        except NotImplementedError:
            raise
        except (MemoryError, RuntimeError) as error:
            raise OSError(str(error)) from None

    def __bytes__(self) -> bytes:
        """As one file, which for any of TensorFlow's formats is a GraphDef."""
        return self._native.serialize()


def opened(
    model: Model | Source, interface: Mapping[str, Any], price_only: bool = False
) -> tuple[_core.Model, list[_core.Tensor]]:
    """The model, and the feeds that it has yet to be given."""
    if not isinstance(model, Model):
        return _as_asked(_load(model, interface, price_only), interface), []
    if late := interface.keys() - Variant.__annotations__.keys():
        raise TypeError(f"pass {', '.join(sorted(late))} to Model(), since the model is loaded")
    return _as_asked(model._native, interface), all_fed(interface.get("feeds"))


class Optimized(Model):
    """`report` has the keys of `grapnel optimize --json`, and `notes`."""

    def __init__(self, native: _core.Model, report: Report) -> None:
        self._native, self.report = native, report


def optimize(
    model: Model | Source, output: FilePath | None = None, **options: Unpack[Optimizing]
) -> Optimized:
    """Rewrites a model, checks the result, and saves it if `output` is given."""
    if options.get("train") or "recompute_within" in options:
        options.setdefault("target", "cpu")
    interface, settings = split(options, Optimizing)
    native, feeds = opened(model, interface)
    result, report = native.optimize(settings, feeds)
    optimized = Optimized(result, Report.parse(report))
    if output is not None:
        optimized.save(output)
    return optimized
