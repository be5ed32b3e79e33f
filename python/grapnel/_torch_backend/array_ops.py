"""Rows of the ops that make, move and index tensors."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from .ops import ROWS, row
from .writer import Operand, Size, Value, Writer, computed, require, shape_of, size_of


@row("alias clone lift_fresh_copy")
def _same(w: Writer, x: Value, *_: Any) -> Value:
    return x


@row("detach")
def _detach(w: Writer, x: Value) -> str:
    return w.op("Identity", x)


@row("_to_copy")
def _convert(w: Writer, x: Value, *_: Any) -> Operand:
    dtype = w.result.dtype
    # A product's operands and results stay in f32, but a model that rounds on purpose gets that.
    widens_again = any(reader.target == w.node.target for reader in w.node.users)
    if dtype not in (computed(dtype), x.example.dtype) and widens_again:
        return w.cast(w.cast(x, dtype), torch.float32)
    return w.operand(x)


ROWS[torch.ops.prims.convert_element_type.default] = _convert


@row("view _unsafe_view squeeze unsqueeze")
def _view(w: Writer, x: Value, *_: Any) -> Value:
    first, shape = x, shape_of(w.result)
    while first.shape != shape and first.base is not None:
        first = first.base
    return first if first.shape == shape else Value(w.reshape(first, shape), w.result, x)


@row("squeeze.dim squeeze.dims")
def _squeeze(w: Writer, x: Value, axes: int | Sequence[int]) -> Value:
    if x.transposed is None or x.rank == 0:
        return _view(w, x)
    axes = [axes] if isinstance(axes, int) else axes
    source, order = x.transposed
    dropped = {axis % x.rank for axis in axes if x.shape[axis] == 1}
    sizes = {order[axis]: x.shape[axis] for axis in range(x.rank) if axis not in dropped}
    kept = sorted(sizes)
    squeezed = w.reshape(source, [sizes[axis] for axis in kept])
    return _transposed(w, squeezed, [kept.index(axis) for axis in sizes])


@row("as_strided")
def _restride(w: Writer, x: Value, _: Any, strides: Sequence[Size], offset: Size | None) -> Value:
    """Pooling marks its result as channels last so, by changing only the strides of unit axes."""
    axes = zip(x.shape, map(size_of, x.example.stride()), strides, strict=False)
    moves_nothing = all(size == 1 or old == new for size, old, new in axes)
    require(offset is None and shape_of(w.result) == x.shape and moves_nothing, "in this form")
    return x


def _broadcast(w: Writer, x: Operand) -> Operand:
    shape = shape_of(w.result)
    return x if isinstance(x, Value) and x.shape == shape else w.op("Expand", x, w.sizes(shape))


@row("expand")
def _expand(w: Writer, x: Value, *_: Any) -> Operand:
    return _broadcast(w, x)


@row("copy")
def _copy(w: Writer, _: Value, source: Value, *__: Any) -> Operand:
    return _broadcast(w, w.operand(source))


@row("full full_like")
def _full(w: Writer, _: Any, number: Any, *__: Any) -> Operand:
    return _broadcast(w, w.operand(number))


@row("scalar_tensor")
def _scalar(w: Writer, number: Any, *_: Any) -> Operand:
    return w.operand(number)


@row("arange.start_step")
def _range(w: Writer, start: Any, _: Any, step: Any, *__: Any) -> str:
    """PyTorch has worked out its length, which rounding could make Range's differ from."""
    places = w.op("Range", *(w.operand(n, torch.int64) for n in (0, shape_of(w.result)[0], 1)))
    exact = torch.float64 if w.dtype.is_floating_point else torch.int64
    if (start, step) != (0, 1):
        steps = w.op("Mul", w.cast(places, exact), w.operand(step, exact))
        places = w.op("Add", steps, w.operand(start, exact))
    return w.cast(places, w.dtype)


def _transposed(w: Writer, source: str, order: Sequence[int]) -> Value:
    return Value(w.transpose(source, order), w.result, transposed=(source, order))


@row("permute")
def _permute(w: Writer, x: Value, order: Sequence[int]) -> Operand:
    order = [axis % x.rank for axis in order]
    if x.narrow is None:
        return _transposed(w, x.name, order)
    narrow = w.transpose(x.narrow, order)
    return Value(w.cast(narrow, x.dtype), w.result, narrow=narrow)


def _part(w: Writer, x: Operand, axis: int, begin: Size, end: Size, step: Size = 1) -> str:
    return w.op("Slice", x, w.size(begin), w.size(end), w.size(axis), w.size(step))


@row("slice.Tensor")
def _slice(w: Writer, x: Value, axis: int, begin: Any, end: Any, step: Size) -> Operand:
    if shape_of(w.result) == x.shape:
        return x
    bounds = begin or 0, x.shape[axis] if end is None else end, step
    if x.transposed is None:
        return _part(w, x, axis, *bounds)
    source, order = x.transposed
    return _transposed(w, _part(w, source, order[axis], *bounds), order)


@row("select.int")
def _select(w: Writer, x: Value, axis: int, index: Size) -> str:
    return w.op("Gather", x, w.operand(index, torch.int64), axis=axis)


@row("split_with_sizes")
def _split(w: Writer, x: Value, sizes: Sequence[Size], axis: int) -> list[str]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_part(w, x, axis, begin, end) for begin, end in edges]


@row("slice_scatter")
def _replace_slice(
    w: Writer, x: Value, part: Value, axis: int, begin: Any, end: Any, step: Size
) -> Operand:
    require(step == 1, "with a step")
    require(part.shape[axis] != 0, "of nothing")
    if part.shape == x.shape:
        return w.operand(part)
    size = x.shape[axis]
    before, after = _part(w, x, axis, 0, begin or 0), _part(w, x, axis, end or size, size)
    return w.op("Concat", before, w.operand(part), after, axis=axis)


@row("cat")
def _concatenate(w: Writer, parts: Sequence[Value], axis: int) -> Operand:
    # An empty vector may stand beside tensors of any shape.
    kept = [w.operand(part) for part in parts if part.shape != (0,)] or [w.operand(parts[0])]
    return w.op("Concat", *kept, axis=axis) if len(kept) > 1 else kept[0]


@row("repeat")
def _repeat(w: Writer, x: Value, counts: Sequence[Size]) -> str:
    return w.op("Tile", w.reshape(x, (1,) * (len(counts) - x.rank) + x.shape), w.sizes(counts))


@row("flip")
def _flip(w: Writer, x: Value, axes: Sequence[int]) -> Operand:
    y: Operand = x
    for axis in axes if x.rank > 0 else ():
        y = _part(w, y, axis, -1, -x.shape[axis] - 1, -1)
    return y


@row("constant_pad_nd")
def _pad(w: Writer, x: Value, margins: Sequence[Size], number: Any) -> Operand:
    """PyTorch lists both margins of the last axis first."""
    if all(margin == 0 for margin in margins):
        return x
    margins = [*margins, *[0] * (2 * x.rank - len(margins))]
    return w.op("Pad", x, w.sizes(margins[::2][::-1] + margins[1::2][::-1]), w.operand(number))


@row("embedding")
def _embedding(
    w: Writer, table: Value, ids: Value, padding: int, scales_gradient: bool, is_sparse: bool
) -> str:
    notes = {"grapnel.padding_row": str(padding)} if padding >= 0 else {}
    if scales_gradient or is_sparse:
        notes["grapnel.untrainable"] = "an embedding has sparse or scaled gradients"
    # ONNX would count a negative id from the end. This puts it out of range, as it is to PyTorch.
    is_negative = w.op("Less", ids, w.constant(0, ids.dtype))
    checked = w.op("Where", is_negative, w.operand(table.shape[0], ids.dtype), ids)
    rows = w.ops("Gather", [table.narrow or table, checked], 1, notes)[0]
    return w.cast(rows, table.dtype) if table.narrow else rows


@row("index_select")
def _index_select(w: Writer, x: Value, axis: int, index: Value) -> str:
    require(x.rank > 0, "of a single number")
    return w.op("Gather", x, w.reshape(index, [math.prod(index.shape)]), axis=axis)


@row("gather")
def _gather(w: Writer, x: Value, axis: int, index: Value, _: bool) -> str:
    require(x.rank == index.rank > 0, "of a single number")
    return w.op("GatherElements", x, index, axis=axis)


@row("index.Tensor _unsafe_index.Tensor")
def _index(w: Writer, x: Value, indices: Sequence[Value | None]) -> str:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    require(all(i.dtype in (torch.int32, torch.int64) for i in given.values()), "with a mask")
    first, count = min(given), len(given)
    if count == 1:
        return w.op("Gather", x, given[first], axis=first)
    # The indices' axes take the place of those that they address if these are neighbours, and
    # otherwise come first.
    rank, shape = w.result.dim() - x.rank + count, shape_of(w.result)
    place = first if max(given) - first < count else 0
    sizes, last = w.sizes(shape[place : place + rank]), w.size(-1)
    columns = [
        w.op("Unsqueeze", w.op("Expand", w.operand(index, torch.int64), sizes), last)
        for index in given.values()
    ]
    leading = w.transpose(x, [*given, *(axis for axis in range(x.rank) if axis not in given)])
    found = w.op("GatherND", leading, w.op("Concat", *columns, axis=-1))
    order = [*range(rank, rank + place), *range(rank), *range(rank + place, len(shape))]
    return w.transpose(found, order)
