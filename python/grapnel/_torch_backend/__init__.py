"""The backend of `torch.compile(model, backend="grapnel")`, which PyTorch finds by its entry point.

Dynamo's graph is traced to ATen ops that change nothing in place (tracing.py). Those that have an
ONNX spelling (ops.py) are gathered into segments (partition.py), each of which is a model with its
own sessions (segment.py). The rest stays in PyTorch.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .options import Options
from .tracing import compile_for_inference, compile_for_training


def compile_graph(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """`mode` and `name` are for Inductor, and change nothing here."""
    chosen = Options(**(options or {}))
    values = [node.meta.get("example_value") for node in module.graph.nodes]
    if any(isinstance(value, torch.Tensor) and value.grad_fn is not None for value in values):
        return compile_for_training(module, example_inputs, chosen)
    return compile_for_inference(module, example_inputs, chosen)
