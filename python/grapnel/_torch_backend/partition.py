"""Gathers the ops that Grapnel can run into as few segments as their order allows.

Ops run in stages, PyTorch's in the even ones and Grapnel's in the odd, and each takes the first
that it can. So an op in PyTorch that reads only the graph's inputs, or sizes, divides nothing.

A view has no stage. Each side that reads it makes its own, from the tensor that it is a view of.
Only whole tensors therefore cross between the two, and results alias what they would in PyTorch.
"""

import operator
from collections.abc import Collection, Iterable
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree

from . import array_ops, elementwise_ops, network_ops  # noqa: F401  They add their rows.
from .boundary import is_size, sizes_in, symbols_of
from .onnx_file import ELEMENT_TYPES
from .ops import ROWS, spell
from .options import Options
from .segment import Segment
from .writer import SYMBOLIC, Refused, Value, Writer, require

aten = torch.ops.aten


def _is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and (
        node.target is not aten._scaled_dot_product_flash_attention_for_cpu.default
    )


def _belongs_in_pytorch(node: Node) -> bool:
    """Draws, which follow PyTorch's seed, and what computes no tensor. These need no warning."""
    makes = any(isinstance(x, torch.Tensor) for x in pytree.tree_leaves(node.meta.get("val")))
    allocates = node.target in (aten.empty.memory_format, aten.empty_permuted.default)
    return not makes or allocates or _is_random(node) or node.target is operator.getitem


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


def _check(node: Node, symbols: Collection[sympy.Symbol]) -> None:
    """Spells the op on its own, which raises Refused if it cannot be."""
    require(node.target in ROWS, "")
    operands = {given: given.meta.get("val") for given in node.all_input_nodes}
    require(symbols_of([node]) <= set(symbols), "of a size that depends on data")
    for tensor in pytree.tree_leaves([node.meta.get("val"), *operands.values()]):
        if isinstance(tensor, torch.Tensor):
            require(tensor.device.type == "cpu", f"on {tensor.device.type}")
            require(tensor.dtype in ELEMENT_TYPES, f"of {tensor.dtype}")
            require(tensor.layout == torch.strided, "of a sparse tensor")
    for example in operands.values():
        require(isinstance(example, torch.Tensor | SYMBOLIC | int), "of a number that varies")
    writer = Writer()
    for symbol in symbols:
        writer.is_size("size", symbol)
    try:
        spell(writer, node, {given: Value("operand", x) for given, x in operands.items()})
    except TypeError as error:
        # A row took a symbol for a number, as where ONNX has an attribute.
        if not any(isinstance(example, SYMBOLIC) for example in operands.values()):
            raise
        raise Refused("of a number that varies") from error


class _Partitioner:
    def __init__(self, module: GraphModule, weights: Collection[Node], options: Options) -> None:
        self._module, self._weights, self._options = module, weights, options
        self._symbols = {
            node.meta["val"].node.expr: node
            for node in module.graph.find_nodes(op="placeholder")
            if isinstance(node.meta.get("val"), torch.SymInt)
        }
        self._ours: set[Node] = set()
        self._stages: dict[Node, int] = {}
        self._graph = Graph()
        self._copies: dict[Node, Node] = {}

    def run(self) -> GraphModule:
        nodes = [node for node in self._module.graph.nodes if node.op == "call_function"]
        if refusals := self._choose(nodes):
            self._options.leave_to_pytorch(", ".join(refusals))
        self._assign_stages(nodes)
        staged: dict[int, list[Node]] = {}
        for node in nodes:
            if not self._is_free(node):
                staged.setdefault(self._stages[node], []).append(node)
        self._in_pytorch(self._module.graph.find_nodes(op="placeholder"))
        for stage, members in sorted(staged.items()):
            if stage % 2 == 0:
                self._in_pytorch(members)
            else:
                self._add_segment(f"segment_{stage // 2}", members)
        self._in_pytorch(self._module.graph.find_nodes(op="output"))
        return GraphModule(self._module, self._graph)

    def _choose(self, nodes: list[Node]) -> list[str]:
        refusals: dict[str, None] = {}
        for node in nodes:
            if node.target is operator.getitem and node.args[0] in self._ours:
                self._ours.add(node)
            elif not _belongs_in_pytorch(node):
                try:
                    _check(node, self._symbols)
                    self._ours.add(node)
                except Refused as why:
                    refusals[f"{node.target} {why}".strip()] = None
        return list(refusals)

    def _is_free(self, node: Node) -> bool:
        """Whether it is made only where it is read."""
        if is_size(node):
            return node.op == "call_function" and symbols_of([node]) <= self._symbols.keys()
        return node in self._ours and _is_view(node)

    def _assign_stages(self, nodes: list[Node]) -> None:
        last_draw = 0
        for node in nodes:
            is_ours, is_free = node in self._ours, self._is_free(node)
            # A segment works its sizes out for itself. A view may also be made in PyTorch.
            read = [x for x in node.all_input_nodes if is_free or not (is_ours and is_size(x))]
            stage = max([self._stages.get(x, 0) for x in read], default=0)
            if _is_random(node):
                stage = last_draw = max(stage + stage % 2, last_draw)
            self._stages[node] = stage if is_free else stage + (stage % 2 != is_ours)

    def _in_pytorch(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._copy(node)

    def _copy(self, node: Node) -> Node:
        if node not in self._copies:
            self._copies[node] = self._graph.node_copy(node, self._copy)
        return self._copies[node]

    def _is_read_outside(self, node: Node, stage: int) -> bool:
        return any(
            self._is_read_outside(reader, stage)
            if self._is_free(reader)
            else self._stages.get(reader) != stage and not (is_size(node) and reader in self._ours)
            for reader in node.users
        )

    def _add_segment(self, name: str, members: list[Node]) -> None:
        inside: dict[Node, None] = {}
        inputs: dict[Node, None] = {}
        for node in members:
            self._gather(node, inside, inputs)
        stage = self._stages[members[0]]
        outputs = [node for node in members if self._is_read_outside(node, stage)]
        lacking = sorted(symbols_of(inside) - sizes_in(inputs), key=str)
        inputs |= {self._symbols[symbol]: None for symbol in lacking}
        weights = [node for node in inputs if node in self._weights or node.op == "get_attr"]
        segment = Segment(list(inside), list(inputs), outputs, weights, self._options)
        self._module.add_module(name, segment)
        call = self._graph.call_module(name, tuple(map(self._copy, inputs)))
        for place, node in enumerate(outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (call, place))

    def _gather(self, node: Node, inside: dict[Node, Any], inputs: dict[Node, Any]) -> None:
        """Adds the node, after the views that it reads."""
        for operand in node.all_input_nodes:
            if operand in inside or is_size(operand):
                continue
            if self._is_free(operand):
                self._gather(operand, inside, inputs)
            else:
                inputs[operand] = None
        inside[node] = None


def partition(module: GraphModule, weights: Collection[Node], options: Options) -> GraphModule:
    """`weights` are the inputs that are mostly the same from call to call."""
    for node in module.graph.find_nodes(
        op="call_function", target=aten._assert_tensor_metadata.default
    ):
        module.graph.erase_node(node)
    module.graph.eliminate_dead_code()
    return _Partitioner(module, weights, options).run()
