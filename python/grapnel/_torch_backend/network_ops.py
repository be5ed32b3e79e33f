"""Rows of products, windows and norms."""

import math
from collections.abc import Sequence
from typing import Any

from .ops import require_ints, row
from .writer import Operand, Shape, Value, Writer, require, shape_of


def _unflattened(x: Value, kept: int) -> Value:
    """What x was before all but its last axes were joined into one."""
    base = x.base
    is_joined = base is not None and base.rank > x.rank and base.shape[-kept:] == x.shape[-kept:]
    return base if base is not None and is_joined else x


def _flattened(w: Writer, y: str, like: Value) -> Operand:
    """The call's result, from one that has the leading axes of `like`."""
    if like.rank == w.result.dim():
        return y
    example = like.example.new_empty((*like.example.shape[:-1], w.result.shape[-1]))
    return Value(w.reshape(y, shape_of(w.result)), w.result, Value(y, example))


@row("addmm")
def _linear(
    w: Writer, bias: Value | None, a: Value, b: Value, beta: Any = 1, alpha: Any = 1
) -> Operand:
    rows = _unflattened(a, 1) if bias is None or bias.rank <= 1 else a
    y = w.op("MatMul", rows, b)
    if alpha != 1:
        y = w.op("Mul", y, w.operand(alpha))
    if bias is not None and beta != 0:
        y = w.op("Add", y, bias if beta == 1 else w.op("Mul", bias, w.operand(beta)))
    return _flattened(w, y, rows)


@row("mm")
def _product(w: Writer, a: Value, b: Value) -> Operand:
    return _linear(w, None, a, b)


@row("bmm")
def _batched_product(w: Writer, a: Value, b: Value) -> Operand:
    left, right = _unflattened(a, 2), _unflattened(b, 2)
    if left.shape[:-2] != right.shape[:-2]:
        left, right = a, b
    return _flattened(w, w.op("MatMul", left, right), left)


@row("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    w: Writer,
    q: Value,
    k: Value,
    v: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: float | None,
) -> list[str]:
    require(dropout == 0, "with dropout")
    require(q.shape[0] == k.shape[0] == v.shape[0], "of keys that a batch shares")
    require_ints(q.shape[1], k.shape[1], q.shape[3])
    factor = 1 / math.sqrt(q.shape[3]) if scale is None else float(scale)
    keys, values = (_for_each_head(w, x, q.shape[1]) for x in (k, v))
    scores = w.op("Mul", w.op("MatMul", q, w.transpose(keys, [0, 1, 3, 2])), w.operand(factor))
    bias: Operand | None = None if mask is None else w.operand(mask)
    if is_causal:
        hidden = w.op("Expand", w.operand(-math.inf), w.sizes([q.shape[2], k.shape[2]]))
        future = w.op("Trilu", hidden, w.constant(1))
        bias = future if bias is None else w.op("Add", bias, future)
    if mask is None:
        masked = scores if bias is None else w.op("Add", scores, bias)
        return [w.op("MatMul", w.op("Softmax", masked), values)]
    # A query that sees no key gives zeros, and no NaN that its gradient would spread.
    sees_some = w.op("Greater", w.op("ReduceMax", bias, w.size(-1)), w.operand(-math.inf))
    masked = w.op("Add", scores, w.op("Where", sees_some, bias, w.operand(0)))
    mixed = w.transpose(w.op("MatMul", w.op("Softmax", masked), values), [0, 2, 1, 3])
    flags = w.op("Expand", w.cast(sees_some, w.dtype), w.constant([1, 1, 1, 1]))
    return [w.transpose(w.op("Mul", mixed, w.transpose(flags, [0, 2, 1, 3])), [0, 2, 1, 3])]


def _for_each_head(w: Writer, x: Value, heads: int) -> Operand:
    """Neighbouring query heads share one of keys. Grapnel's attention reads past the copies."""
    batch, given, *rest = x.shape
    if given == heads:
        return x
    copies = w.op("Expand", w.op("Unsqueeze", x, w.size(2)), w.sizes([heads // given, 1, 1]))
    return w.reshape(copies, [batch, heads, *rest])


def _each_axis(values: Sequence[int], count: int) -> list[int]:
    require_ints(values)
    return list(values) * (count if len(values) == 1 else 1)


@row("convolution")
def _convolution(
    w: Writer,
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> str:
    require_ints(groups)
    require(x.rank == weights.rank and w.dtype.is_floating_point, "in this form")
    count = x.rank - 2
    window = {
        "strides": _each_axis(strides, count),
        "pads": _each_axis(padding, count) * 2,
        "dilations": _each_axis(dilations, count),
    }
    if is_transposed:
        window["output_padding"] = _each_axis(output_padding, count)
    op = "ConvTranspose" if is_transposed else "Conv"
    return w.op(op, x, weights, *([] if bias is None else [bias]), group=groups, **window)


def _pool_window(
    x: Value, size: Sequence[int], strides: Sequence[int], padding: Sequence[int], rounds_up: bool
) -> dict[str, Any]:
    require(x.rank == 4 and x.dtype.is_floating_point, "of anything but a batch of real images")
    return {
        "kernel_shape": _each_axis(size, 2),
        "strides": _each_axis(strides or size, 2),
        "pads": _each_axis(padding, 2) * 2,
        "ceil_mode": rounds_up,
    }


@row("max_pool2d_with_indices")
def _max_pool(
    w: Writer, x: Value, size: Any, strides: Any, padding: Any, dilations: Any, rounds_up: bool
) -> list[str]:
    window = _pool_window(x, size, strides, padding, rounds_up)
    return [w.op("MaxPool", x, dilations=_each_axis(dilations, 2), **window)]


@row("avg_pool2d")
def _average_pool(
    w: Writer,
    x: Value,
    size: Any,
    strides: Any,
    padding: Any,
    rounds_up: bool,
    counts_padding: bool,
    divisor: int | None,
) -> str:
    require(divisor is None, "with a divisor")
    window = _pool_window(x, size, strides, padding, rounds_up)
    return w.op("AveragePool", x, count_include_pad=counts_padding, **window)


@row("_adaptive_avg_pool2d")
def _adaptive_pool(w: Writer, x: Value, sizes: Sequence[int]) -> str:
    require_ints(sizes, x.shape[-2:])
    window, rests = zip(*map(divmod, x.shape[-2:], sizes), strict=True)
    require(not any(rests), "of uneven windows")
    return w.op("AveragePool", x, **_pool_window(x, window, window, [0], False))


def _scale_and_bias(
    w: Writer, scale: Value | None, bias: Value | None, shape: Shape
) -> list[Operand]:
    return [
        w.op("Expand", w.operand(neutral), w.sizes(shape)) if given is None else w.operand(given)
        for given, neutral in ((scale, 1), (bias, 0))
    ]


@row("native_layer_norm")
def _layer_norm(
    w: Writer, x: Value, shape: Shape, scale: Any, bias: Any, epsilon: float
) -> list[str]:
    affine = _scale_and_bias(w, scale, bias, shape)
    return [w.op("LayerNormalization", x, *affine, axis=-len(shape), epsilon=float(epsilon))]


@row("native_group_norm")
def _group_norm(w: Writer, x: Value, scale: Any, bias: Any, *rest: Any) -> list[str]:
    groups, epsilon = rest[-2:]
    require_ints(groups)
    affine = _scale_and_bias(w, scale, bias, x.shape[1:2])
    return [w.op("GroupNormalization", x, *affine, num_groups=groups, epsilon=float(epsilon))]


@row("_native_batch_norm_legit_no_training")
def _batch_norm(
    w: Writer,
    x: Value,
    scale: Any,
    bias: Any,
    mean: Value,
    variance: Value,
    _: float,
    epsilon: float,
) -> list[str]:
    affine = _scale_and_bias(w, scale, bias, x.shape[1:2])
    stored = map(w.operand, (mean, variance))
    return [w.op("BatchNormalization", x, *affine, *stored, epsilon=float(epsilon))]


def _measuring_norm(w: Writer, x: Value, scale: Any, bias: Any, epsilon: float) -> list[str]:
    """Without momentum, ONNX's running statistics are the batch's mean and biased variance."""
    affine = _scale_and_bias(w, scale, bias, x.shape[1:2])
    unread = _scale_and_bias(w, None, None, x.shape[1:2])
    operands = [x, *affine, *unread]
    return w.ops(
        "BatchNormalization", operands, 3, epsilon=float(epsilon), momentum=0.0, training_mode=1
    )


@row("_native_batch_norm_legit.no_stats")
def _untracked_batch_norm(
    w: Writer, x: Value, scale: Any, bias: Any, is_training: bool, _: float, epsilon: float
) -> list[str]:
    require(is_training, "without statistics")
    return _measuring_norm(w, x, scale, bias, epsilon)[:1]


@row("_native_batch_norm_legit_functional")
def _tracked_batch_norm(
    w: Writer,
    x: Value,
    scale: Any,
    bias: Any,
    running_mean: Value,
    running_variance: Value,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> list[str | None]:
    require(is_training, "outside of training")
    y, mean, variance = _measuring_norm(w, x, scale, bias, epsilon)
    count = x.shape[0] * math.prod(x.shape[2:])
    unbiased = w.op("Mul", variance, w.op("Div", w.operand(count), w.operand(count - 1)))

    def advanced(running: Value, measured: str) -> str:
        kept = w.op("Mul", w.operand(running), w.operand(1 - momentum))
        return w.op("Add", kept, w.op("Mul", measured, w.operand(momentum)))

    return [y, None, None, advanced(running_mean, mean), advanced(running_variance, unbiased)]
