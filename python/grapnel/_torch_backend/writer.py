"""Builds the ONNX graph of a segment. Within it, floats of 16 bits are computed in f32."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy
import torch

from . import onnx_file

# An int, or an expression in Dynamo's symbols.
Size = Any
Shape = tuple[Size, ...]
SYMBOLIC = torch.SymInt | torch.SymFloat

_SIZE_OPS = {
    "Add": "Add",
    "Mul": "Mul",
    "Max": "Max",
    "Min": "Min",
    "Mod": "Mod",
    "PythonMod": "Mod",
}
_REAL_OPS = {"Add": "Add", "Mul": "Mul", "IntTrueDiv": "Div", "FloatTrueDiv": "Div", "ToFloat": ""}


class Refused(Exception):
    """This form of an op has no spelling here."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Refused(otherwise)


def size_of(size: Any) -> Size:
    """A real is worked out from sizes, as a ratio of two is."""
    if isinstance(size, int):
        return size
    return size.node.pytype(size.node.expr) if size.node.expr.is_number else size.node.expr


def shape_of(tensor: torch.Tensor) -> Shape:
    return tuple(size_of(size) for size in tensor.shape)


def computed(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


@dataclasses.dataclass(frozen=True)
class Value:
    """A tensor of the traced graph, under the name that it has in ONNX."""

    name: str
    example: torch.Tensor
    # What it is only a reshape of. ATen flattens the operands of each product, and reading past
    # that gives Grapnel's passes the forms that they know.
    base: "Value | None" = None
    # What it is a transpose of, and the order. A part of it is cut from that, as when queries, keys
    # and values share one tensor, so that attention can take each one's transpose in.
    transposed: tuple[str, Sequence[int]] | None = None
    narrow: str | None = None  # The same numbers in 16 bits, if they were given so.

    @functools.cached_property
    def shape(self) -> Shape:
        return shape_of(self.example)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> torch.dtype:
        return computed(self.example.dtype)


Operand = Value | str


class Writer:
    def __init__(self) -> None:
        self.nodes: list[bytes] = []
        self.tensors: list[bytes] = []
        self.node: Any = None  # The ATen call that is being spelled.
        self._count = 0
        self._constants: dict[tuple[Any, ...], str] = {}
        self._sizes: dict[Size, str] = {}
        self._axes: dict[Size, tuple[str, int]] = {}

    @property
    def result(self) -> Any:
        """An example of what the call gives, or of the first thing that it gives."""
        example = self.node.meta["val"]
        return example[0] if isinstance(example, list | tuple) else example

    @property
    def dtype(self) -> torch.dtype:
        return computed(self.result.dtype)

    def ops(
        self,
        op: str,
        inputs: Sequence[Operand | None],
        outputs: int | list[str],
        notes: dict[str, str] | None = None,
        /,
        **attributes: Any,
    ) -> list[str]:
        """Adds a node with so many outputs, or with these."""
        notes = dict(notes or {})
        if self.node is not None:
            # Grapnel reads this note of PyTorch's exporter where a gradient is a convention.
            notes["pkg.torch.onnx.fx_node"] = f"[target=torch.ops.{self.node.target}]"
        if isinstance(outputs, int):
            outputs = [self._new_name() for _ in range(outputs)]
        names = [x.name if isinstance(x, Value) else x or "" for x in inputs]
        self.nodes.append(onnx_file.node(op, names, outputs, attributes, notes))
        return outputs

    def op(self, op: str, *inputs: Operand | None, **attributes: Any) -> str:
        return self.ops(op, inputs, 1, **attributes)[0]

    def constant(self, values: Any, dtype: torch.dtype = torch.int64) -> str:
        # PyTorch wraps a number that an integer type cannot hold, as NumPy's cast does.
        with np.errstate(over="ignore"):
            array = np.asarray(values).astype(str(dtype).removeprefix("torch."))
        key = dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = self._new_name()
            self.tensors.append(onnx_file.tensor(self._constants[key], *key))
        return self._constants[key]

    def cast(self, x: Operand, dtype: torch.dtype) -> str:
        return self.op("Cast", x, to=onnx_file.ELEMENT_TYPES[dtype])

    def operand(self, x: Any, dtype: torch.dtype | None = None) -> Operand:
        """A tensor, a number or a size in this type, by default the result's."""
        dtype = computed(dtype or self.dtype)
        if isinstance(x, Value):
            return x if x.dtype == dtype else self.cast(x, dtype)
        if isinstance(x, sympy.Expr):
            return self.cast(
                self.reshape(self.size(x) if x.is_integer else self._real(x), []), dtype
            )
        require(isinstance(x, int | float), "of a complex number")
        return self.constant(x, dtype)

    def reshape(self, x: Operand, shape: Sequence[Size]) -> str:
        if sum(not isinstance(size, int) for size in shape) == 1 and 0 not in shape:
            shape = [size if isinstance(size, int) else -1 for size in shape]
        return self.op("Reshape", x, self.sizes(shape), allowzero=int(-1 not in shape))

    def transpose(self, x: Operand, order: Sequence[int]) -> str:
        if list(order) == sorted(order):
            return x.name if isinstance(x, Value) else x
        return self.op("Transpose", x, perm=list(order))

    def has_sizes(self, name: str, shape: Shape) -> None:
        """Says that these sizes can be read from this input."""
        for axis, size in enumerate(shape):
            self._axes.setdefault(size, (name, axis))

    def is_size(self, name: str, size: Size) -> None:
        """Says that this input is a vector that holds one size."""
        self._sizes[size] = name

    def size(self, size: Size) -> str:
        """As a vector of one element."""
        if isinstance(size, int) or size.is_Integer:
            return self.constant([int(size)])
        if size not in self._sizes:
            self._sizes[size] = self._compute_size(size)
        return self._sizes[size]

    def sizes(self, sizes: Sequence[Size]) -> str:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(list(sizes))
        return self.op("Concat", *map(self.size, sizes), axis=0)

    def _compute_size(self, size: sympy.Expr) -> str:
        if size in self._axes:
            name, axis = self._axes[size]
            return self.op("Shape", name, start=axis, end=axis + 1)
        kind = type(size).__name__
        if size.is_Pow and size.exp.is_Integer and size.exp > 0:
            kind, parts = "Mul", [self.size(size.base)] * int(size.exp)
        else:
            parts = [self.size(part) for part in size.args]
        if kind in ("FloorDiv", "CleanDiv"):
            # ONNX's division rounds toward zero, and its remainder has the divisor's sign.
            return self.op("Div", self.op("Sub", parts[0], self.op("Mod", *parts)), parts[1])
        require(kind in _SIZE_OPS, f"of the size {size}")
        return functools.reduce(lambda a, b: self.op(_SIZE_OPS[kind], a, b), parts)

    def _real(self, number: sympy.Expr) -> str:
        if number.is_number:
            return self.constant([float(number)], torch.float64)
        if number.is_integer:
            return self.cast(self.size(number), torch.float64)
        kind = type(number).__name__
        require(kind in _REAL_OPS, f"of the number {number}")
        parts = map(self._real, number.args)
        return functools.reduce(lambda a, b: self.op(_REAL_OPS[kind], a, b), parts)

    def _new_name(self) -> str:
        self._count += 1
        return f"{self.node.name if self.node is not None else 'boundary'}/{self._count}"
