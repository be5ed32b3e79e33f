"""Keyword arguments that several calls share. They mean what the command line's flags do."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from numpy.typing import ArrayLike

from grapnel import _core
from grapnel._tensors import Feeds


class Interface(TypedDict, total=False):
    feeds: Feeds | None
    dims: Mapping[str, int]
    trips: int
    fetches: Sequence[str]
    bind: Mapping[str, ArrayLike]
    signature: str
    tags: str | Sequence[str]
    train: bool
    loss: str | Sequence[str]
    freeze: str | Sequence[str]
    optimizer: str
    gpus: int
    gpus_per_node: int
    node_gbps: float
    recompute_within: int


class Device(TypedDict, total=False):
    device: str | os.PathLike[str]


class Pipeline(TypedDict, total=False):
    threads: int
    disabled_passes: Sequence[str]


class Tuning(Pipeline, total=False):
    precision: str
    runtime: str
    optimize: bool
    winograd: bool


class Execution(Device, Tuning, total=False): ...


class Running(Interface, Execution, total=False): ...


class Placing(Interface, Tuning, total=False): ...


class Comparing(Interface, Pipeline, total=False):
    runtime: str


class Optimizing(Interface, Device, Pipeline, total=False):
    target: str
    verify: bool
    require_verify: bool
    tolerance: float
    fix_shapes: bool


class Quantizing(Interface, Device, total=False):
    threads: int
    target: str


def split(given: Mapping[str, Any], allowed: type) -> tuple[dict[str, Any], _core.Options]:
    """Into the arguments that load a model, and the library's options."""
    interface, options = {}, _core.Options()
    for name, value in given.items():
        if name not in allowed.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if name in Interface.__annotations__:
            interface[name] = value
            continue
        try:
            setattr(options, name, os.fspath(value) if name == "device" else value)
        except TypeError:
            raise TypeError(f"{name} cannot be {value!r}") from None
    return interface, options
