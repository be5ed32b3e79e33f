"""A segment's inputs and outputs, and the model that lies between them."""

import dataclasses
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import sympy
import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from grapnel._model import Model

from . import onnx_file
from .ops import spell
from .writer import SYMBOLIC, Value, Writer, computed, shape_of, size_of

_WEIGHTS_FILE = "weights"
_ALIGNMENT = 64


def is_size(node: Node) -> bool:
    return isinstance(node.meta.get("val"), int | SYMBOLIC)


def sizes_in(nodes: Iterable[Node]) -> set[sympy.Expr]:
    """The sizes that vary among those of the nodes' results."""
    examples = pytree.tree_leaves([node.meta.get("val") for node in nodes])
    sizes = [n for x in examples for n in (x.shape if isinstance(x, torch.Tensor) else [x])]
    return {size.node.expr for size in sizes if isinstance(size, SYMBOLIC)}


def symbols_of(nodes: Iterable[Node]) -> set[sympy.Symbol]:
    """Those in the sizes that the nodes give or read."""
    sizes = sizes_in({source for node in nodes for source in (node, *node.all_input_nodes)})
    return {symbol for size in sizes for symbol in size.free_symbols}


def _memory_order(example: torch.Tensor) -> list[int] | None:
    """Its axes from the outermost to the innermost, unless that is their own order."""
    sizes, strides = (
        [n if isinstance(n, int) else n.node.hint or 0 for n in numbers]
        for numbers in (example.shape, example.stride())
    )
    steps = [stride for size, stride in zip(sizes, strides, strict=True) if size != 1]
    if 0 in steps or steps == sorted(steps, reverse=True):
        return None
    return sorted(range(len(sizes)), key=lambda axis: (-strides[axis], sizes[axis] == 1))


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@dataclasses.dataclass
class Port:
    """An input or an output. Grapnel sees its axes in the order that they have in memory, so that
    an input needs no copy, and an output has the strides that the code after it was traced with."""

    node: Node
    name: str

    def __post_init__(self) -> None:
        self.example = self.node.meta["val"]
        self.order = None if is_size(self.node) else _memory_order(self.example)

    def as_stored(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.order is None else tensor.permute(self.order)

    def as_traced(self, stored: torch.Tensor) -> torch.Tensor:
        # Autograd would forbid changing a view in place.
        return stored if self.order is None else stored.permute(_inverse(self.order)).detach()


class _ModelFile:
    def __init__(self, weights: BinaryIO) -> None:
        self.writer = Writer()
        self.values: dict[Node, Any] = {}
        self._weights = weights
        self._inputs: list[bytes] = []
        self._outputs: list[bytes] = []

    def add_size(self, port: Port) -> None:
        self._inputs.append(onnx_file.declaration(port.name, torch.int64, [1]))
        self.writer.is_size(port.name, size_of(port.example))

    def add_tensor(self, port: Port, stored: torch.Tensor | None, is_trained: bool) -> None:
        dtype, traced = port.example.dtype, shape_of(port.example)
        order = port.order or range(len(traced))
        shape = tuple(traced[axis] for axis in order)
        if stored is None:
            self._inputs.append(onnx_file.declaration(port.name, dtype, shape))
        else:
            stored = port.as_stored(stored.detach()).contiguous()
            data = self._store(stored) if stored.numel() > 0 else b""
            self.writer.tensors.append(
                onnx_file.tensor(port.name, dtype, stored.shape, data, is_trained)
            )
        self.writer.has_sizes(port.name, shape)
        name = self.writer.transpose(port.name, _inverse(order))
        self.values[port.node] = (
            Value(name, port.example)
            if computed(dtype) == dtype
            else Value(self.writer.cast(name, computed(dtype)), port.example, narrow=name)
        )

    def _store(self, tensor: torch.Tensor) -> dict[str, object]:
        offset = self._weights.seek(-self._weights.tell() % _ALIGNMENT, 1)
        self._weights.write(tensor.reshape(-1).view(torch.uint8).numpy())
        return {"location": _WEIGHTS_FILE, "offset": offset}

    def add_output(self, port: Port) -> None:
        dtype = port.example.dtype
        y = self.writer.transpose(self.values[port.node], port.order or [])
        self.writer.ops("Cast", [y], [port.name], to=onnx_file.ELEMENT_TYPES[dtype])
        self._outputs.append(onnx_file.declaration(port.name, dtype))

    def __bytes__(self) -> bytes:
        return onnx_file.model(self.writer.nodes, self.writer.tensors, self._inputs, self._outputs)


def model_of(
    nodes: Collection[Node],
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    stored: Mapping[int, torch.Tensor],
    trains: bool = False,
) -> Model:
    """`stored` gives some inputs' values, by place. They become constants, or a step's weights."""
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, _WEIGHTS_FILE).open("wb") as weights:
            file = _ModelFile(weights)
            for place, port in enumerate(inputs):
                if is_size(port.node):
                    file.add_size(port)
                else:
                    file.add_tensor(port, stored.get(place), trains)
        for node in nodes:
            file.values[node] = spell(file.writer, node, file.values)
        for port in outputs:
            file.add_output(port)
        path = Path(folder, "segment.onnx")
        path.write_bytes(bytes(file))
        return Model(path, train=trains)
