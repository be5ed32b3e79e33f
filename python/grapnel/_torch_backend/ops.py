"""The table of ATen ops that have an ONNX spelling.

A row takes the writer and then the op's arguments, with its defaults filled in. It gives the
result, or a list of them in which None stands for one that it cannot make.
"""

import dataclasses
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch.utils import _pytree as pytree

from .writer import SYMBOLIC, Value, Writer, require, size_of

Row = Callable[..., Any]
_Row = TypeVar("_Row", bound=Row)
ROWS: dict[Any, Row] = {}


def row(names: str) -> Callable[[_Row], _Row]:
    """Names are like "relu" for the default overload, or "add.Tensor"."""

    def add(function: _Row) -> _Row:
        for name in names.split():
            op, _, overload = name.partition(".")
            ROWS[getattr(getattr(torch.ops.aten, op), overload or "default")] = function
        return function

    return add


def _as_value(made: Any, example: torch.Tensor) -> Value | None:
    if isinstance(made, Value):
        return dataclasses.replace(made, example=example)
    return None if made is None else Value(made, example)


def spell(writer: Writer, node: torch.fx.Node, values: Mapping[torch.fx.Node, Any]) -> Any:
    """Adds the node's call, for the values of the tensors that it reads. It may raise Refused."""

    def argument(given: torch.fx.Node) -> Any:
        example = given.meta["val"]
        return size_of(example) if isinstance(example, int | SYMBOLIC) else values[given]

    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), argument)
    if node.target is operator.getitem:
        return args[0][args[1]]
    rest = node.target._schema.arguments[len(args) :]
    writer.node = node
    made = ROWS[node.target](writer, *args, *(kwargs.get(a.name, a.default_value) for a in rest))
    writer.node = None
    if not isinstance(made, list):
        return _as_value(made, node.meta["val"])
    made += [None] * (len(node.meta["val"]) - len(made))
    for reader in node.users:
        require(not reader.users or made[reader.args[1]], f"with its result {reader.args[1]}")
    return list(map(_as_value, made, node.meta["val"]))


def require_ints(*arguments: Any) -> None:
    sizes = pytree.tree_leaves(arguments)
    require(all(isinstance(size, int) for size in sizes), "of a size that varies")
