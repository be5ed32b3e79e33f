"""Keeps what autograd knows of a module, and PyTorch's exporter drops.

The file stays standard ONNX. What its ops cannot say goes into metadata entries named grapnel.*,
which formats/onnx/training_form.cc reads.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir
import torch
from torch.autograd.function import BackwardCFunction
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from .interface import around_forward

_IN_PLACE_OPERATORS = {"__set__", "__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}


def _tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _detached(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda t: t.detach() if t.requires_grad else t, tree)


def _track_instances(
    x: torch.Tensor, running_mean: torch.Tensor, running_var: torch.Tensor, momentum: float
) -> None:
    """The update of an instance norm's statistics, which its export leaves out."""
    x, axes = x.detach(), list(range(2, x.dim()))
    for running, measured in (running_mean, x.mean(axes)), (running_var, x.var(axes)):
        running.mul_(1 - momentum).add_(measured.mean(0) * momentum)


class _BufferBefore(NamedTuple):
    tensor: torch.Tensor
    version: int
    value: torch.Tensor

    def next_value(self, buffer: torch.Tensor) -> torch.Tensor | None:
        """None if the buffer has not changed."""
        if buffer is self.tensor and buffer._version == self.version:
            return None
        if (buffer.shape, buffer.dtype) != (self.value.shape, self.value.dtype):
            return buffer.clone()
        # A buffer that is only overwritten would be left out of the file if nothing read it.
        return torch.where(buffer.new_ones((), dtype=torch.bool), buffer, self.value)


class ForwardWatcher(TorchFunctionMode):  # type: ignore[misc]
    """Sees each call of the forward pass while the exporter traces it.

    `no_grad` and `.data` become calls of `detach`, which the file keeps. In training mode, the new
    values of the buffers that the pass changes become further outputs.
    """

    def __init__(self) -> None:
        super().__init__()
        self.changed_buffers: list[str] = []
        self.obstacle = ""  # Why the file's gradients would not be PyTorch's.
        self.has_watched = False
        # Tensors by their id, which stays theirs while they are held here.
        self._statistics: dict[int, torch.Tensor] = {}
        self._aliases: dict[int, torch.Tensor] = {}

    @contextlib.contextmanager
    def watching(self, module: torch.nn.Module) -> Iterator[None]:
        def watched(forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            # If tracing fails, the exporter tries Dynamo, which would trace the watcher itself.
            if torch.compiler.is_dynamo_compiling():
                return forward(*args, **kwargs)
            return self._watch(module, functools.partial(forward, *args, **kwargs))

        with around_forward(module, watched), torch.enable_grad():
            yield

    def _watch(self, module: torch.nn.Module, forward: Callable[[], Any]) -> Any:
        buffers = module.named_buffers() if module.training else ()
        first = {name: _BufferBefore(t, t._version, t.clone()) for name, t in buffers}
        with self:
            output = forward()
        self._check_functions(output)
        changed = {}
        for name, before in first.items():
            buffer = module.get_buffer(name)
            # A batch norm updates its own, and nothing reads its count of batches.
            is_of_norm = id(buffer) in self._statistics or name.endswith("num_batches_tracked")
            if not is_of_norm and (value := before.next_value(buffer)) is not None:
                changed[name] = value
        self.changed_buffers, self.has_watched = list(changed), True
        return *output, *changed.values()

    def _check_functions(self, tree: Any) -> None:
        for tensor in _tensors_in(tree):
            if isinstance(tensor.grad_fn, BackwardCFunction):
                self.obstacle = f"it has a backward pass of its own, in {tensor.grad_fn.name()}"

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        self._check_functions((args, kwargs))
        if function in (torch.Tensor.data.__get__, torch.Tensor.detach, torch.detach):
            alias = args[0].detach()
            if args[0].requires_grad:
                self._aliases[id(alias)] = alias
            return alias
        if name == "__get__":
            result = function(*args, **kwargs)
            return result if torch.is_grad_enabled() else _detached(result)

        if name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__")):
            for changed in _tensors_in(args[:1]):
                is_unrecorded = name == "__set__" or not torch.is_grad_enabled()
                if id(changed) in self._aliases or (changed.requires_grad and is_unrecorded):
                    self.obstacle = f"{name} changes a tensor without autograd's knowledge"
        if function is functional.batch_norm:
            self._statistics |= {id(tensor): tensor for tensor in _tensors_in(args[1:3])}
        if function is functional.instance_norm and kwargs["use_input_stats"]:
            mean, variance = kwargs["running_mean"], kwargs["running_var"]
            if mean is not None:
                _track_instances(args[0], mean, variance, kwargs["momentum"])
                kwargs = {**kwargs, "running_mean": None, "running_var": None}
        if not torch.is_grad_enabled():
            args, kwargs = _detached((args, kwargs))
        return function(*args, **kwargs)


def _arguments_of(node: ir.Node) -> dict[str, Any]:
    """Those of the ATen call that the node was written for, by name."""
    call = node.meta.get("node")
    schema = getattr(getattr(call, "target", None), "_schema", None)
    if schema is None:
        return {}
    names = (argument.name for argument in schema.arguments)
    return dict(zip(names, call.args, strict=False)) | dict(call.kwargs)


def _restore_training_mode(norm: ir.Node, keeps_statistics: bool) -> None:
    """The exporter writes every batch norm for inference, and copies its statistics unchanged."""
    norm.attributes["training_mode"] = ir.AttrInt64("training_mode", 1)
    norm.metadata_props["grapnel.unbiased_variance"] = "true"
    norm.resize_outputs(3)
    for operand, updated in zip((3, 4), norm.outputs[1:], strict=True):
        updated.name = f"{norm.outputs[0].name}/running_{operand}"
        for reader in norm.inputs[operand].consumers():
            if reader.op_type == "Identity" and reader.meta.get("node") is norm.meta["node"]:
                reader.replace_input_with(0, updated)
        if not keeps_statistics:
            # ONNX needs the operand even so, and any vector of that size will do.
            norm.replace_input_with(operand, norm.inputs[1])


def keep_training(graph: ir.Graph, module: torch.nn.Module, watcher: ForwardWatcher) -> None:
    """Completes the exporter's graph of a module that was watched."""
    obstacle = watcher.obstacle
    if not watcher.has_watched:
        obstacle = "it could only be traced in strict mode, which hides no_grad"
    for node in graph.all_nodes():
        arguments = _arguments_of(node)
        if node.op_type == "Constant":
            node.metadata_props["grapnel.trained"] = "false"
        if node.op_type == "BatchNormalization" and arguments.get("training"):
            _restore_training_mode(node, arguments.get("running_mean") is not None)
        if node.op_type == "Gather" and arguments.get("padding_idx", -1) >= 0:
            node.metadata_props["grapnel.padding_row"] = str(arguments["padding_idx"])
        if arguments.get("scale_grad_by_freq"):
            obstacle = "an embedding has scale_grad_by_freq"

    parameters = dict(module.named_parameters(remove_duplicate=False))
    for name, value in graph.initializers.items():
        is_trained = name in parameters and parameters[name].requires_grad
        notes = value.const_value.metadata_props
        notes["grapnel.trained"] = "true" if is_trained else "false"
        if is_trained and obstacle:
            notes["grapnel.untrainable"] = obstacle

    for name, value in zip(
        reversed(watcher.changed_buffers), reversed(graph.outputs), strict=False
    ):
        value.name = f"{name}.next"
