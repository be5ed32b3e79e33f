"""From Dynamo's graph of Python calls to one of ATen ops that change nothing in place."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from .ops import ROWS
from .options import Options
from .partition import partition

aten = torch.ops.aten
Compiled = Callable[..., Any]


def _dropout(x: torch.Tensor, chance: float, is_training: bool | None) -> Any:
    """It draws what PyTorch's own does, but from x's sizes alone, so it divides no segment."""
    if is_training is False or chance in (0, 1):
        return NotImplemented
    kept = aten.bernoulli.p(torch.empty_like(x), 1 - chance)
    return x * (kept / (1 - chance)), kept.bool()


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    table = core_aten_decompositions()
    drawn = (aten.bernoulli.p, aten.bernoulli.default)
    kept = {op: function for op, function in table.items() if op not in ROWS and op not in drawn}
    return kept | {aten.native_dropout.default: _dropout}


def _trace(module: GraphModule, inputs: Sequence[Any], then: Callable[..., Compiled]) -> Compiled:
    """`then` takes the graph, and what PyTorch has found out about its inputs. The graph gives the
    new values of the inputs that the module changes, and then the module's results."""

    def compile_traced(traced: GraphModule, _: Any) -> Any:
        return make_boxed_func(then(traced, TracingContext.get().fw_metadata))

    backend = aot_autograd(fw_compiler=compile_traced, decompositions=_decompositions())
    compiled: Compiled = backend(module, inputs)
    return compiled


def _partitioned(traced: GraphModule, facts: Any, options: Options) -> Compiled:
    inputs = traced.graph.find_nodes(op="placeholder")
    lasting = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
    run: Compiled = partition(traced, {inputs[place] for place in lasting}, options).forward
    return run


def compile_for_inference(module: GraphModule, inputs: Sequence[Any], options: Options) -> Compiled:
    return _trace(module, inputs, functools.partial(_partitioned, options=options))


def _needs_gradient(node: Node) -> bool:
    examples = pytree.tree_leaves(node.meta.get("example_value"))
    return any(isinstance(x, torch.Tensor) and x.requires_grad for x in examples)


def _changes_its_operand(node: Node) -> bool:
    name = getattr(node.target, "__name__", str(node.target))
    in_place = operator.setitem, operator.iadd, operator.isub, operator.imul, operator.itruediv
    return node.target in in_place or (name.endswith("_") and not name.endswith("__"))


def _obstacle_to_training(module: GraphModule) -> str | None:
    """What autograd would do that the forward pass alone does not show."""
    records = torch.is_grad_enabled()
    for node in module.graph.nodes:
        name = getattr(node.target, "__name__", node.target)
        if node.target is torch._C._set_grad_enabled:
            records = node.args[0]
        elif name == "autograd_function_apply":
            return "an autograd.Function"
        elif isinstance(node.target, torch._ops.HigherOrderOperator) or name in (
            "register_hook",
            "retain_grad",
            "requires_grad_",
            "grad",
        ):
            return str(name)
        elif node.op.startswith("call") and _changes_its_operand(node) and node.all_input_nodes:
            changed = node.all_input_nodes[0]
            is_alias = not _needs_gradient(changed) and any(
                map(_needs_gradient, changed.all_input_nodes)
            )
            is_alias &= getattr(changed.target, "__name__", changed.target) in (
                "detach",
                "_get_data_attr",
            )
            if is_alias or (not records and _needs_gradient(changed)):
                return f"{name}, which changes a tensor without autograd's knowledge"
    return None


def _spell_cut_gradients(module: GraphModule) -> None:
    """Makes each call that autograd passes over, as under no_grad, read detached tensors."""
    for node in list(module.graph.nodes):
        examples = pytree.tree_leaves(node.meta.get("example_value"))
        is_real = any(isinstance(x, torch.Tensor) and x.is_floating_point() for x in examples)
        if not node.op.startswith("call") or _needs_gradient(node) or not is_real:
            continue
        for operand in node.all_input_nodes:
            if _needs_gradient(operand) and isinstance(operand.meta["example_value"], torch.Tensor):
                with module.graph.inserting_before(node):
                    node.replace_input_with(operand, module.graph.call_method("detach", (operand,)))
    module.recompile()


@contextlib.contextmanager
def _without_gradients(module: GraphModule) -> Iterator[None]:
    """The module cannot turn them on again either."""
    switches = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    settings = [switch.args for switch in switches]
    for switch in switches:
        switch.args = (False,)
    module.recompile()
    with torch.no_grad():
        yield
    for switch, setting in zip(switches, settings, strict=True):
        switch.args = setting
    module.recompile()


def compile_for_training(module: GraphModule, inputs: Sequence[Any], options: Options) -> Compiled:
    """Traces only the forward pass, and runs that under autograd. Each segment is one function to
    it, whose backward pass Grapnel derives."""
    eager: Compiled = module.forward
    if obstacle := _obstacle_to_training(module):
        options.leave_to_pytorch(f"a graph that needs gradients and has {obstacle}")
        return eager
    _spell_cut_gradients(module)
    placeholders = module.graph.find_nodes(op="placeholder")
    switches = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    ends_recording = switches[-1].args[0] if switches else torch.is_grad_enabled()
    found = []

    def keep(traced: GraphModule, facts: Any) -> Any:
        found.append((traced, facts))
        return traced

    with _without_gradients(module):
        _trace(module, inputs, keep)
    ((traced, facts),) = found
    if len(traced.graph.find_nodes(op="placeholder")) != len(placeholders):
        options.leave_to_pytorch(
            "a graph that needs gradients and changes inputs that share memory"
        )
        return eager
    forward = _partitioned(traced, facts, options)
    changed = {i: _needs_gradient(placeholders[i]) for i in facts.mutated_inp_runtime_indices}

    def run(*arguments: Any) -> Any:
        # Autocast's casts are in the graph already, and the backward pass needs the old values.
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            results = forward(*(x.clone() if i in changed else x for i, x in enumerate(arguments)))
            for (place, is_recorded), value in zip(changed.items(), results, strict=False):
                arguments[place].copy_(value if is_recorded else value.detach())
        torch.set_grad_enabled(ends_recording)
        return results[len(changed) :]

    return run
