"""A stretch of a traced graph that Grapnel runs, in the form that each call needs."""

import contextlib
import dataclasses
import operator
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from grapnel._session import Session

from .boundary import Port, is_size, model_of
from .options import Options
from .weights import WeightWatch
from .writer import shape_of, size_of

aten = torch.ops.aten
Tensors = Sequence[torch.Tensor]

# Freezing takes as long as many calls, so weights that have changed must first last for so many.
_CALLS_TO_FREEZE_AGAIN = 8
_KEPT_STEPS = 4
# How Grapnel refuses a model. The second is also how it reports an index that is out of range.
_REFUSALS = (NotImplementedError, ValueError)


@dataclasses.dataclass
class _Frozen:
    watch: WeightWatch
    calls_to_wait: int
    session: Session | None = None


class _Step(NamedTuple):
    """Grapnel's derived backward pass, and the places of what has gradients."""

    session: Session | None
    inputs: list[int]
    outputs: list[int]


def _passes_gradient(node: Node) -> bool:
    if node.target is operator.getitem:
        # A batch norm's other results are its running statistics.
        is_statistic = node.args[0].target is aten._native_batch_norm_legit_functional.default
        if is_statistic and node.args[1] > 0:
            return False
    is_real = pytree.tree_leaves(node.meta["val"])[0].is_floating_point()
    return is_real and node.target not in (aten.detach.default, aten.full_like.default)


class Segment(torch.nn.Module):  # type: ignore[misc]
    """It makes three kinds of session as it needs them: one that is fed everything, one for each
    set of weights that it holds as constants, and a step for each set of inputs with gradients."""

    def __init__(
        self,
        nodes: list[Node],
        inputs: list[Node],
        outputs: list[Node],
        weights: Collection[Node],
        options: Options,
    ) -> None:
        super().__init__()
        self._nodes, self._options = nodes, options
        self._inputs = [Port(x, x.name) for x in inputs]
        self._outputs = [Port(y, f"{y.name}/out") for y in outputs]
        frozen = set(weights if options.freeze else ())
        self._weights = [place for place, x in enumerate(inputs) if x in frozen]
        self._others = [place for place, x in enumerate(inputs) if x not in frozen]
        self._fed: Session | None = None
        self._frozen: dict[tuple[int, ...], _Frozen] = {}
        self._calls_to_freeze = 0
        self._steps: dict[Any, _Step] = {}
        self._is_refused = False

    def forward(self, *arguments: Any) -> Tensors:
        inputs = [torch.tensor([x]) if type(x) is int else x for x in arguments]
        needs_gradients = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
        results: Tensors = self.or_in_pytorch(
            lambda: _WithGradients.apply(self, *inputs) if needs_gradients else self._infer(inputs),
            lambda: self._run_in_pytorch(inputs),
        )
        return results

    def or_in_pytorch(self, in_grapnel: Callable[[], Any], in_pytorch: Callable[[], Any]) -> Any:
        if self._is_refused:
            return in_pytorch()
        try:
            return in_grapnel()
        except _REFUSALS as error:
            why = str(error).rpartition("segment.onnx: ")[2]
        # If the inputs are at fault, this raises PyTorch's own error.
        results = in_pytorch()
        self._options.leave_to_pytorch(f"a graph of {len(self._nodes)} ops ({why})")
        self._is_refused = True
        return results

    def _run_in_pytorch(self, inputs: Tensors) -> Tensors:
        values: dict[Node, Any] = {}
        sizes = {}
        for port, x in zip(self._inputs, inputs, strict=True):
            values[port.node] = x
            if is_size(port.node):
                sizes[size_of(port.example)] = int(x)
            else:
                sizes.update(zip(shape_of(port.example), x.shape, strict=True))

        def value_of(node: Node) -> Any:
            if not is_size(node):
                return values[node]
            number = sympy.sympify(size_of(node.meta["val"])).subs(sizes)
            return float(number) if isinstance(node.meta["val"], torch.SymFloat) else int(number)

        for node in self._nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value_of)
            values[node] = node.target(*args, **kwargs)
        return [values[port.node] for port in self._outputs]

    def _session(
        self, inputs: Tensors, stored: Iterable[int], outputs: list[Port], trains: bool = False
    ) -> Session:
        values = {place: inputs[place] for place in stored}
        model = model_of(self._nodes, self._inputs, outputs, values, trains)
        threads = self._options.threads or torch.get_num_threads()
        examples = pytree.tree_leaves([node.meta["val"] for node in self._nodes])
        if self._options.precision is None and any(x.dtype == torch.bfloat16 for x in examples):
            with contextlib.suppress(*_REFUSALS):
                return Session(model, threads=threads, precision="bf16")
        return Session(model, threads=threads, precision=self._options.precision or "fp32")

    def _feeds(self, inputs: Tensors, places: Iterable[int]) -> dict[str, torch.Tensor]:
        return {self._inputs[i].name: self._inputs[i].as_stored(inputs[i]) for i in places}

    def _run(self, session: Session, inputs: Tensors, fed: Iterable[int]) -> Tensors:
        results = session._run(self._feeds(inputs, fed), {}, gives_tensors=True)
        return tuple(port.as_traced(results[port.name]) for port in self._outputs)

    def _infer(self, inputs: Tensors) -> Tensors:
        session = self._frozen_session(inputs) if self._weights else None
        return self._run(session, inputs, self._others) if session else self.run_fed(inputs)

    def run_fed(self, inputs: Tensors) -> Tensors:
        self._fed = self._fed or self._session(inputs, [], self._outputs)
        return self._run(self._fed, inputs, range(len(inputs)))

    def _frozen_session(self, inputs: Tensors) -> Session | None:
        """Dynamo gives one graph to all the modules of a class, each with its own weights."""
        weights = [inputs[place] for place in self._weights]
        key = tuple(map(id, weights))
        frozen = self._frozen.get(key)
        if frozen is None:
            frozen = self._frozen[key] = _Frozen(WeightWatch(weights), self._calls_to_freeze)
            for weight in weights:
                weakref.finalize(weight, Segment._forget, weakref.ref(self), key)
        elif frozen.watch.sees_change(weights):
            frozen = self._frozen[key] = _Frozen(WeightWatch(weights), _CALLS_TO_FREEZE_AGAIN)
        if frozen.calls_to_wait > 0:
            frozen.calls_to_wait -= 1
        elif frozen.session is None:
            frozen.session = self._session(inputs, self._weights, self._outputs)
        return frozen.session

    @staticmethod
    def _forget(reference: "weakref.ref[Segment]", key: tuple[int, ...]) -> None:
        """A weight is gone. Those that follow may be new objects on every call."""
        if (segment := reference()) is not None:
            segment._frozen.pop(key, None)
            segment._calls_to_freeze = _CALLS_TO_FREEZE_AGAIN

    def step_for(self, inputs: Tensors) -> _Step:
        trained = [place for place, x in enumerate(inputs) if x.requires_grad]
        # A step's weights have fixed sizes.
        key = tuple((place, inputs[place].shape) for place in trained)
        if key not in self._steps:
            if len(self._steps) >= _KEPT_STEPS:
                del self._steps[next(iter(self._steps))]
            self._steps[key] = self._derive(inputs, trained)
        return self._steps[key]

    def _derive(self, inputs: Tensors, trained: list[int]) -> _Step:
        reached = {self._inputs[place].node for place in trained}
        for node in self._nodes:
            if _passes_gradient(node) and not reached.isdisjoint(node.all_input_nodes):
                reached.add(node)
        outputs = [place for place, port in enumerate(self._outputs) if port.node in reached]
        if not outputs:
            return _Step(None, [], [])
        session = self._session(inputs, trained, [self._outputs[i] for i in outputs], trains=True)
        fed = {spec.name for spec in session.inputs}
        # An input that no gradient reaches would stay a constant, at the value that it has now.
        if len(kept := [i for i in trained if self._inputs[i].name in fed]) < len(trained):
            return self._derive(inputs, kept)
        return _Step(
            session, trained, [i for i in outputs if f"{self._outputs[i].name}.grad" in fed]
        )

    def gradients(self, step: _Step, inputs: Tensors, given: Tensors) -> list[torch.Tensor]:
        assert step.session is not None
        feeds = self._feeds(inputs, range(len(inputs)))
        for place in step.outputs:
            feeds[f"{self._outputs[place].name}.grad"] = self._outputs[place].as_stored(
                given[place]
            )
        results = step.session._run(feeds, {}, gives_tensors=True)
        ports = [self._inputs[place] for place in step.inputs]
        return [port.as_traced(results[f"{port.name}.grad"]) for port in ports]

    def gradients_in_pytorch(self, step: _Step, inputs: Tensors, given: Tensors) -> Tensors:
        keeps_graph = torch.is_grad_enabled()
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            # One input may have been computed from another, and that path is not this segment's.
            inputs = [x.view_as(x) for x in inputs]
            outputs = self._run_in_pytorch(inputs)
        gradients: Tensors = torch.autograd.grad(
            [outputs[place] for place in step.outputs],
            [inputs[place] for place in step.inputs],
            [given[place] for place in step.outputs],
            create_graph=keeps_graph,
            allow_unused=True,
        )
        return gradients


class _WithGradients(torch.autograd.Function):  # type: ignore[misc]
    """It keeps only the inputs, since the step computes the forward pass again."""

    @staticmethod
    def forward(context: Any, segment: Segment, *inputs: torch.Tensor) -> Tensors:
        step = segment.step_for(inputs)
        context.segment, context.step = segment, step
        context.save_for_backward(*inputs)
        outputs = segment.run_fed(inputs)
        context.mark_non_differentiable(
            *(y for i, y in enumerate(outputs) if i not in step.outputs)
        )
        return outputs

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(context: Any, *given: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        segment, step, inputs = context.segment, context.step, context.saved_tensors
        if torch.is_grad_enabled():
            segment._options.leave_to_pytorch("a backward pass with create_graph")
            found = segment.gradients_in_pytorch(step, inputs, given)
        else:
            found = segment.or_in_pytorch(
                lambda: segment.gradients(step, inputs, given),
                lambda: segment.gradients_in_pytorch(step, inputs, given),
            )
        by_place = dict(zip(step.inputs, found, strict=True))
        return None, *(by_place.get(place) for place in range(len(inputs)))
