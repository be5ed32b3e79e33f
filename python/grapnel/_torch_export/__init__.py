"""Writes a PyTorch module as ONNX through PyTorch's own exporter. It needs torch."""

import ast
import copy
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from torch.utils import _pytree as pytree

from .interface import Interface, around_forward
from .training import ForwardWatcher, keep_training

# The first that has Attention and RMSNormalization, so that each stays one op, as in PyTorch.
_OPSET = 23
_LEAST_LARGE_BYTES = 64 << 10


def _tensors_of(module: torch.nn.Module) -> list[torch.Tensor]:
    return list(itertools.chain(module.parameters(), module.buffers()))


def _has_weights(module: torch.nn.Module) -> bool:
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


def _put_stand_ins(graph: ir.Graph) -> None:
    """Large weights get no values, and a note that says so. Small ones, which may decide a rewrite,
    get random numbers, since zeros would be optimized away and equal weights would be merged."""
    random = np.random.default_rng(0)
    missing = [
        (value, value.const_value)
        for value in graph.initializers.values()
        if getattr(getattr(value.const_value, "raw", None), "is_meta", False)
    ]
    # At least one has the note, by which Grapnel knows that the model cannot run.
    large = min(_LEAST_LARGE_BYTES, max((tensor.nbytes for _, tensor in missing), default=0))
    for value, tensor in missing:
        proto = onnx.TensorProto(name=value.name, data_type=tensor.dtype, dims=tensor.shape.numpy())
        if tensor.nbytes >= large:
            proto.external_data.add(key="grapnel.stand_in")
        else:
            numbers = random.uniform(0.5, 1.5, tensor.size) * tensor.dtype.is_floating_point()
            proto.raw_data = numbers.astype(tensor.dtype.numpy()).tobytes()
        onnx.helper.set_metadata_props(proto, tensor.metadata_props)
        value.const_value = ir.serde.TensorProtoTensor(proto)


def export(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    path: Path,
) -> None:
    keeps_weights = _has_weights(module)
    interface = Interface(module, args, kwargs, dynamic_shapes)
    args, kwargs = interface.args, interface.kwargs
    if not keeps_weights:
        # The exporter takes no mixture of devices.
        module = copy.deepcopy(module, {id(t): _without_values(t) for t in _tensors_of(module)})
        args, kwargs = pytree.tree_map_only(torch.Tensor, _without_values, (args, kwargs))
    watcher = ForwardWatcher()
    with around_forward(module, interface.call), watcher.watching(module):
        # The exporter's optimizer would fold the batch norms that eager PyTorch and training run.
        program = torch.onnx.export(
            module,
            args,
            kwargs=kwargs,
            dynamo=True,
            dynamic_shapes=interface.dynamic_shapes,
            opset_version=_OPSET,
            optimize=False,
            verbose=False,
        )
    keep_training(program.model.graph, module, watcher)
    interface.rename(program.model.graph)
    _name_nodes_by_module(program.model.graph)
    if keeps_weights:
        program.save(path)
    else:
        _put_stand_ins(program.model.graph)
        ir.save(program.model, path)
