"""Rows of functions, arithmetic and reductions."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from .ops import row
from .writer import Operand, Value, Writer, computed, require

_FUNCTIONS = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp HardSwish Log Mish Neg Reciprocal Relu "
    "Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
)
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}


def _function(op: str, w: Writer, x: Value) -> str:
    return w.op(op, w.operand(x))


def _rounding(op: str, w: Writer, x: Value) -> Operand:
    return w.op(op, x) if x.dtype.is_floating_point else x


def _arithmetic(op: str, on_bools: str | None, w: Writer, a: Any, b: Any, alpha: Any = 1) -> str:
    if w.dtype == torch.bool:
        require(on_bools and alpha == 1, "of bools")
        op = on_bools or op
    second = w.operand(b) if alpha == 1 else w.op("Mul", w.operand(b), w.operand(alpha))
    return w.op(op, w.operand(a), second)


def _comparison(op: str, w: Writer, a: Value, b: Any) -> str:
    dtype = torch.result_type(
        a.example, b.example if isinstance(b, Value) else b if isinstance(b, int | float) else 1
    )
    # PyTorch rounds a number to the tensor's type before it compares them.
    if isinstance(b, int | float) and computed(dtype) != dtype:
        return w.op(op, a, w.cast(w.cast(w.operand(b, dtype), dtype), torch.float32))
    dtype = torch.int32 if dtype == torch.bool else dtype
    return w.op(op, w.operand(a, dtype), w.operand(b, dtype))


def _logic(op: str, w: Writer, *operands: Any) -> str:
    return w.op(op if w.dtype == torch.bool else f"Bitwise{op}", *map(w.operand, operands))


for _op in _FUNCTIONS.split():
    row(_op.lower())(functools.partial(_function, _op))
for _name in "ceil", "floor", "round":
    row(_name)(functools.partial(_rounding, _name.title()))
for _name, _op in _COMPARISONS.items():
    row(f"{_name}.Tensor {_name}.Scalar")(functools.partial(_comparison, _op))
for _name in "and", "or", "xor":
    _names = f"logical_{_name} bitwise_{_name}.Tensor bitwise_{_name}.Scalar"
    row(_names)(functools.partial(_logic, _name.title()))
row("logical_not bitwise_not")(functools.partial(_logic, "Not"))
row("add.Tensor add.Scalar")(functools.partial(_arithmetic, "Add", "Or"))
row("sub.Tensor sub.Scalar")(functools.partial(_arithmetic, "Sub", None))
row("mul.Tensor mul.Scalar")(functools.partial(_arithmetic, "Mul", "And"))
row("div.Tensor div.Scalar true_divide.Tensor")(functools.partial(_arithmetic, "Div", None))
row("maximum")(functools.partial(_arithmetic, "Max", "Or"))
row("minimum")(functools.partial(_arithmetic, "Min", "And"))


@row("ne.Tensor ne.Scalar")
def _not_equal(w: Writer, a: Value, b: Any) -> str:
    return w.op("Not", _comparison("Equal", w, a, b))


@row("remainder.Tensor remainder.Scalar")
def _remainder(w: Writer, a: Value, b: Any) -> str:
    require(not w.dtype.is_floating_point, "of reals")
    return w.op("Mod", w.operand(a), w.operand(b))


@row("fmod.Tensor fmod.Scalar")
def _fmod(w: Writer, a: Value, b: Any) -> str:
    return w.op("Mod", w.operand(a), w.operand(b), fmod=1)


@row("div.Tensor_mode div.Scalar_mode")
def _rounded_division(w: Writer, a: Value, b: Any, mode: str | None) -> str:
    require(mode is None or not w.dtype.is_floating_point, "of reals")
    dividend = w.op("Sub", w.operand(a), _remainder(w, a, b)) if mode == "floor" else w.operand(a)
    return w.op("Div", dividend, w.operand(b))


@row("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(w: Writer, x: Any, exponent: Any) -> str:
    base = w.operand(x)
    if exponent == 2:
        return w.op("Mul", base, base)
    require(w.dtype.is_floating_point, "of integers")
    return w.op("Pow", base, w.operand(exponent))


@row("rsqrt")
def _rsqrt(w: Writer, x: Value) -> str:
    return w.op("Reciprocal", w.op("Sqrt", w.operand(x)))


@row("isnan")
def _is_nan(w: Writer, x: Value) -> str:
    return w.op("Not", w.op("Equal", x, x))


@row("isinf")
def _is_infinite(w: Writer, x: Value) -> str:
    require(x.dtype.is_floating_point, "of integers")
    return w.op("IsInf", x)


@row("silu")
def _silu(w: Writer, x: Value) -> str:
    return w.op("Mul", x, w.op("Sigmoid", x))


@row("gelu")
def _gelu(w: Writer, x: Value, approximate: str) -> str:
    return w.op("Gelu", x, approximate=approximate)


@row("hardsigmoid")
def _hard_sigmoid(w: Writer, x: Value) -> str:
    return w.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@row("leaky_relu")
def _leaky_relu(w: Writer, x: Value, slope: float) -> str:
    return w.op("LeakyRelu", x, alpha=float(slope))


@row("elu")
def _elu(w: Writer, x: Value, alpha: float, scale: float, input_scale: float) -> str:
    require(input_scale == 1, "with an input scale")
    return w.op("Mul", w.op("Elu", x, alpha=float(alpha)), w.operand(scale))


@row("softplus")
def _softplus(w: Writer, x: Value, beta: float, threshold: float) -> str:
    scaled = w.op("Mul", x, w.operand(beta))
    soft = w.op("Div", w.op("Softplus", scaled), w.operand(beta))
    return w.op("Where", w.op("Greater", scaled, w.operand(threshold)), x, soft)


@row("clamp hardtanh")
def _clamp(w: Writer, x: Value, low: Any, high: Any) -> str:
    # Clip's own defaults are finite.
    edges = (-math.inf, math.inf) if w.dtype.is_floating_point else (None, None)
    bounds = [
        edge if given is None else given for given, edge in zip((low, high), edges, strict=True)
    ]
    return w.op("Clip", w.operand(x), *(None if b is None else w.operand(b) for b in bounds))


@row("clamp.Tensor")
def _clamp_to_tensors(w: Writer, x: Value, low: Value | None, high: Value | None) -> Operand:
    y = w.operand(x)
    for op, bound in ("Max", low), ("Min", high):
        y = y if bound is None else w.op(op, y, w.operand(bound))
    return y


@row("where.self")
def _where(w: Writer, condition: Value, a: Value, b: Value) -> str:
    return w.op("Where", w.operand(condition, torch.bool), w.operand(a), w.operand(b))


def _axes(x: Value, axes: int | Sequence[int] | None) -> list[int]:
    """To PyTorch, an empty list is all of them too."""
    require(x.rank > 0, "of a single number")
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return [int(axis) for axis in listed]


def _reduction(op: str, w: Writer, x: Value, axes: Any, keeps_axes: bool, _: Any = None) -> Operand:
    if x.rank == 0:
        return w.operand(x)
    if w.dtype != torch.bool:
        return w.op(op, w.operand(x), w.constant(_axes(x, axes)), keepdims=keeps_axes)
    flags = w.cast(w.operand(x), torch.int32)
    found = w.op(op, flags, w.constant(_axes(x, axes)), keepdims=keeps_axes)
    return w.op("Greater", found, w.constant(0, torch.int32))


def _whole_reduction(op: str, w: Writer, x: Value, _: Any = None) -> Operand:
    return _reduction(op, w, x, None, False)


for _op, _over_axes, _over_all in [
    ("ReduceSum", "sum.dim_IntList", "sum"),
    ("ReduceMean", "mean.dim", "mean"),
    ("ReduceProd", "prod.dim_int", "prod"),
    ("ReduceMax", "amax any.dim", "max any"),
    ("ReduceMin", "amin", "min"),
]:
    row(_over_axes)(functools.partial(_reduction, _op))
    row(_over_all)(functools.partial(_whole_reduction, _op))


@row("any.dims")
def _any(w: Writer, x: Value, axes: Sequence[int] | None, keeps_axes: bool) -> Operand:
    """Unlike the others, it takes an empty list to be no axis."""
    return w.operand(x) if axes == [] else _reduction("ReduceMax", w, x, axes, keeps_axes)


def _search(op: str, w: Writer, x: Value, axis: int | None, keeps_axis: bool) -> str:
    """Finds the first extreme, or else the first NaN, as PyTorch does."""
    require(axis is not None and x.rank > 0 and x.dtype != torch.bool, "in this form")
    found = w.op(op, x, axis=axis, keepdims=keeps_axis)
    if not x.dtype.is_floating_point:
        return found
    nans = w.cast(_is_nan(w, x), torch.float32)
    has_nan = w.op("ReduceMax", nans, w.constant([axis]), keepdims=keeps_axis)
    first_nan = w.op("ArgMax", nans, axis=axis, keepdims=keeps_axis)
    return w.op("Where", w.cast(has_nan, torch.bool), first_nan, found)


def _extreme(name: str, w: Writer, x: Value, axis: int, keeps_axis: bool) -> list[Operand]:
    places = _search(f"Arg{name}", w, x, axis, keeps_axis)
    return [_reduction(f"Reduce{name}", w, x, axis, keeps_axis), places]


for _name in "max", "min":
    row(f"arg{_name}")(functools.partial(_search, f"Arg{_name.title()}"))
    row(f"{_name}.dim")(functools.partial(_extreme, _name.title()))


@row("var_mean.correction")
def _moments(w: Writer, x: Value, axes: Any, correction: Any, keeps_axes: bool) -> list[str]:
    over = w.constant(_axes(x, axes))
    deviations = w.op("Sub", x, w.op("ReduceMean", x, over))
    squares = w.op("ReduceSum", w.op("Mul", deviations, deviations), over, keepdims=keeps_axes)
    count = w.operand(math.prod(x.shape[axis] for axis in _axes(x, axes)))
    freedom = w.op("Relu", w.op("Sub", count, w.operand(1 if correction is None else correction)))
    return [w.op("Div", squares, freedom), w.op("ReduceMean", x, over, keepdims=keeps_axes)]


@row("var.correction")
def _variance(w: Writer, *arguments: Any) -> str:
    return _moments(w, *arguments)[0]


@row("cumsum")
def _cumulative_sum(w: Writer, x: Value, axis: int, _: Any) -> str:
    return w.op("CumSum", w.operand(x), w.constant(_axes(x, axis)[0]))


@row("_softmax")
def _softmax(w: Writer, x: Value, axis: int, _: bool) -> str:
    return w.op("Softmax", x, axis=_axes(x, axis)[0])


@row("_log_softmax")
def _log_softmax(w: Writer, x: Value, axis: int, _: bool) -> str:
    return w.op("LogSoftmax", x, axis=_axes(x, axis)[0])
