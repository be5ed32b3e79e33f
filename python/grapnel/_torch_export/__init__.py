"""Writes a PyTorch module as ONNX through PyTorch's own exporter. It needs torch."""

import ast
import copy
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.utils import _pytree as pytree

from .training import ForwardWatcher, keep_training

# The first that has Attention and RMSNormalization, so that each stays one op, as in PyTorch.
_OPSET = 23
_RANDOM_BYTES = 64 << 10
_PAGE_BYTES = 4096


def _tensors_of(module: torch.nn.Module) -> list[torch.Tensor]:
    return list(itertools.chain(module.parameters(), module.buffers()))


def has_weights(module: torch.nn.Module) -> bool:
    return not any(tensor.is_meta for tensor in _tensors_of(module))


def _without_values(tensor: torch.Tensor) -> torch.Tensor:
    empty = torch.empty_like(tensor, device="meta")
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(empty, tensor.requires_grad) if is_parameter else empty


def _name_nodes_by_module(graph: ir.Graph) -> None:
    """A result becomes `blocks.0.attn/softmax`. The exporter lists the modules around each node."""
    for node in graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        for value in node.outputs:
            if len(scopes) > 1 and scopes[-2] and not value.is_graph_output():
                value.name = f"{scopes[-2]}/{value.name}"


def _write_stand_ins(graph: ir.Graph, path: Path) -> None:
    """Puts the missing weights in a file that is mostly holes, and so takes little disk.

    Each starts with random numbers. Zeros would be optimized away, and equal weights
    would be merged.
    """
    random, end = np.random.default_rng(0), 0
    with path.open("wb") as file:
        for value in graph.initializers.values():
            tensor = value.const_value
            if tensor is None or not getattr(tensor.raw, "is_meta", False):
                continue
            if tensor.dtype.is_floating_point():
                count = min(tensor.size, int(_RANDOM_BYTES // tensor.dtype.itemsize))
                file.seek(end)
                file.write(random.uniform(0.5, 1.5, count).astype(tensor.dtype.numpy()).tobytes())
            value.const_value = ir.ExternalTensor(
                path.name,
                end,
                tensor.nbytes,
                tensor.dtype,
                shape=tensor.shape,
                name=tensor.name or "",
                base_dir=path.parent,
                metadata_props=tensor.metadata_props,
            )
            end += -(-tensor.nbytes // _PAGE_BYTES) * _PAGE_BYTES
        file.truncate(end)


def export(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    path: Path,
) -> None:
    keeps_weights = has_weights(module)
    if not keeps_weights:
        # The exporter takes no mixture of devices.
        module = copy.deepcopy(module, {id(t): _without_values(t) for t in _tensors_of(module)})
        args, kwargs = pytree.tree_map_only(torch.Tensor, _without_values, (args, kwargs))
    watcher = ForwardWatcher()
    with watcher.watching(module):
        # The exporter's optimizer would fold the batch norms that eager PyTorch and training run.
        program = torch.onnx.export(
            module,
            args,
            kwargs=kwargs,
            dynamo=True,
            dynamic_shapes=dynamic_shapes,
            opset_version=_OPSET,
            optimize=False,
            verbose=False,
        )
    keep_training(program.model.graph, module, watcher)
    _name_nodes_by_module(program.model.graph)
    if keeps_weights:
        program.save(path)
    else:
        _write_stand_ins(program.model.graph, path.with_suffix(".data"))
        ir.save(program.model, path)
