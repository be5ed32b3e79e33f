"""Gives a module's results their own names, and lets transformers' caches through the exporter.

A cache becomes tensors that are named as in optimum's exports, so a session pairs them as state:
past_key_values.N.key goes in, and present.N.key comes out.
"""

import contextlib
import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import onnx_ir as ir
import torch
from torch.utils import _pytree as pytree

_CACHE = "past_key_values"


@contextlib.contextmanager
def around_forward(module: torch.nn.Module, call: Callable[..., Any]) -> Iterator[None]:
    """For a while, the module runs call(forward, args, kwargs). A hook would not be told of an
    exception."""
    forward, is_own = module.forward, "forward" in vars(module)
    module.forward = functools.wraps(forward)(lambda *args, **kwargs: call(forward, args, kwargs))
    try:
        yield
    finally:
        module.forward = forward
        if not is_own:
            del module.forward


def _is_cache(value: object) -> bool:
    caches = sys.modules.get("transformers.cache_utils")
    return caches is not None and isinstance(value, caches.Cache)


def _tensors_of_cache(cache: Any) -> list[dict[str, Any]]:
    if hasattr(cache, "self_attention_cache"):
        halves = map(_tensors_of_cache, (cache.self_attention_cache, cache.cross_attention_cache))
        return [{"decoder": own, "encoder": cross} for own, cross in zip(*halves, strict=True)]
    kinds = {type(layer).__name__ for layer in cache.layers}
    if not kinds <= {"DynamicLayer", "DynamicSlidingWindowLayer"}:
        raise NotImplementedError(
            f"from_torch takes a DynamicCache, and not one of {sorted(kinds)}"
        )
    return [{"key": layer.keys, "value": layer.values} for layer in cache.layers]


def _cache_of(layers: list[dict[str, Any]]) -> Any:
    """Each layer keeps all its positions. Where there is a window, the mask applies it."""
    caches = sys.modules["transformers.cache_utils"]
    if "decoder" in layers[0]:
        halves = ([layer[half] for layer in layers] for half in ("decoder", "encoder"))
        return caches.EncoderDecoderCache(*map(_cache_of, halves))
    cache = caches.DynamicCache()
    for number, layer in enumerate(layers):
        cache.update(layer["key"], layer["value"], number)
        # That joined them to empty tensors, which would hide that the cache only grows.
        cache.layers[number].keys, cache.layers[number].values = layer["key"], layer["value"]
    return cache


def _named_leaves(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    parts: Any
    if _is_cache(tree):
        path, parts = ("present",), enumerate(_tensors_of_cache(tree))
    elif isinstance(tree, Mapping):
        parts = tree.items()
    elif dataclasses.is_dataclass(tree):
        parts = ((field.name, getattr(tree, field.name)) for field in dataclasses.fields(tree))
    elif isinstance(tree, list | tuple):
        parts = zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True)
    else:
        parts = () if pytree.tree_is_leaf(tree) else enumerate(pytree.tree_leaves(tree))
        if pytree.tree_is_leaf(tree) and tree is not None:
            yield path, tree
    for key, part in parts:
        yield from _named_leaves(part, (*path, key))


def _named_sizes(tensor: torch.Tensor, names: Mapping[int, str]) -> dict[int, str]:
    """The exporter cannot leave a size of 1 open."""
    return {
        axis: name for axis, name in names.items() if axis < tensor.dim() and tensor.shape[axis] > 1
    }


class Interface:
    """The arguments as the exporter takes them, and what is learnt of the results as it traces."""

    def __init__(
        self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], shapes: Any
    ) -> None:
        self.args, self.kwargs, self.dynamic_shapes = args, kwargs, shapes
        self._result_names: list[str | None] = []
        self._takes_cache = any(map(_is_cache, [*args, *kwargs.values()]))
        if self._takes_cache:
            self._open_cache(
                inspect.signature(module.forward).bind_partial(*args).arguments | kwargs
            )

    def _open_cache(self, arguments: dict[str, Any]) -> None:
        if not _is_cache(arguments.get(_CACHE)) or arguments[_CACHE].get_seq_length() < 2:
            raise ValueError(f"pass a cache as {_CACHE}, with at least two tokens in it")
        past, shapes = arguments[_CACHE].get_seq_length(), self.dynamic_shapes
        layers = _tensors_of_cache(arguments[_CACHE])
        self.args, self.kwargs = (), arguments | {_CACHE: layers}

        def open_sizes(name: str, value: Any) -> dict[int, str] | None:
            if not isinstance(value, torch.Tensor):
                return None
            length = "total" if name.endswith("mask") and value.shape[-1] > past else "sequence"
            return _named_sizes(
                value, {0: "batch"} | ({} if value.is_floating_point() else {1: length})
            )

        if shapes is None:
            shapes = {
                name: pytree.tree_map(functools.partial(open_sizes, name), value)
                for name, value in self.kwargs.items()
            }
        elif not isinstance(shapes, Mapping):
            shapes = dict(zip(arguments, shapes, strict=False))
        of_cache = pytree.tree_map_with_path(
            lambda path, x: _named_sizes(
                x, {0: "batch"} | ({} if path[1].key == "encoder" else {2: "past"})
            ),
            layers,
        )
        self.dynamic_shapes = {name: shapes.get(name) for name in arguments} | {_CACHE: of_cache}

    def call(self, forward: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if self._takes_cache:
            kwargs = kwargs | {_CACHE: _cache_of(kwargs[_CACHE])}
        leaves = list(_named_leaves(forward(*args, **kwargs)))
        # A result that has only a position keeps the exporter's name.
        self._result_names = [
            ".".join(map(str, path)) if any(isinstance(key, str) for key in path) else None
            for path, _ in leaves
        ]
        return tuple(leaf for _, leaf in leaves)

    def rename(self, graph: ir.Graph) -> None:
        for value in graph.inputs if self._takes_cache else ():
            if value.name.startswith(f"{_CACHE}_"):
                value.name = _CACHE + value.name.removeprefix(_CACHE).replace("_", ".")
        given = {value.name for value in graph.inputs} | graph.initializers.keys()
        made = {value.name: value for node in graph for value in node.outputs}
        for place, name in enumerate(self._result_names):
            if name is None or name in given:
                continue
            if name in made and made[name].name == name:
                made[name].name = f"{name}/inner"
            # The same tensor may be an input or another result too.
            graph.append(result := ir.node("Identity", [graph.outputs[place]]))
            source, value = result.inputs[0], result.outputs[0]
            value.name, value.type, value.shape = name, source.type, source.shape
            graph.outputs[place] = value
