"""What is timed beside PyTorch. Each workload is a function in PyTorch and the same as a graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.common.text_graph import TextGraph
from benchmarks.gpu import torch_resnet
from benchmarks.gpu.torch_transformer import Transformer


def _as_is(tensor: Any) -> Any:
    return tensor


def _image_layout(tensor: Any) -> Any:
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


def _weight_layout(tensor: Any) -> Any:
    return tensor.permute(2, 3, 1, 0) if tensor.ndim == 4 else tensor


@dataclass
class Workload:
    precision: str
    module: Any  # It gives a tuple, or for a training step the loss.
    inputs: list[Any]
    feeds: dict[str, Any]  # The inputs as the graph names them and lays them out.
    outputs: list[str]
    output_layout: Callable[[Any], Any] = _as_is
    trained: int = 0  # So many inputs, the last, are weights whose gradients follow the loss.


class _Inference(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Any) -> Any:
        return (self.model(image),)


class _Loss(_Inference):
    def forward(self, image: Any, *rest: Any) -> Any:
        labels, *weights = rest
        names = [name for name, _ in self.model.named_parameters()]
        logits = torch.func.functional_call(
            self.model, dict(zip(names, weights, strict=True)), image
        )
        return torch.nn.functional.cross_entropy(logits, labels)


def _feed(graph: TextGraph, feeds: dict[str, Any], tensor: Any) -> str:
    is_index = not tensor.is_floating_point()
    name = graph.input(tensor.shape, "int32" if is_index else None)
    feeds[name] = tensor.int() if is_index else tensor
    return name


def resnet(graph: TextGraph, batch: int) -> Workload:
    model, image = torch_resnet.resnet50(), torch.rand(batch, 3, 224, 224)
    feeds: dict[str, Any] = {}
    y = torch_resnet.add_to_graph(graph, model, _feed(graph, feeds, _image_layout(image)))
    return Workload("fp16", _Inference(model), [image], feeds, [y])


def training_step(graph: TextGraph, batch: int) -> Workload:
    """ResNet-50's loss and every gradient. Its weights are fed, so neither side packs them."""
    model = torch_resnet.resnet50().train()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.track_running_stats = False
    image, labels = torch.rand(batch, 3, 224, 224), torch.randint(1000, (batch,))
    feeds: dict[str, Any] = {}
    x, classes = _feed(graph, feeds, _image_layout(image)), _feed(graph, feeds, labels)
    weights = list(model.parameters())
    tape = torch_resnet.Tape(graph, {w: _feed(graph, feeds, _weight_layout(w)) for w in weights})
    outputs = [tape.loss(model, x, image, classes), *(tape.gradients[w] for w in weights)]
    inputs = [image, labels, *(w.detach() for w in weights)]
    return Workload("bf16", _Loss(model), inputs, feeds, outputs, _weight_layout, len(weights))


def _transformer(
    graph: TextGraph, model: Transformer, batch: int, tokens: int, past: int
) -> Workload:
    mask = torch.ones(batch, past + tokens, dtype=torch.int64)
    mask[:, : (past + tokens) // 8] = 0
    inputs = [torch.randint(model.words.num_embeddings, (batch, tokens)), mask]
    if past:
        shape = (batch, model.heads, past, model.width // model.heads)
        inputs += [torch.randn(shape) for _ in range(2 * len(model.layers))]
    feeds: dict[str, Any] = {}
    names = [_feed(graph, feeds, tensor) for tensor in inputs]
    outputs = model.add_to_graph(graph, names, batch, tokens, past)
    return Workload("fp16", model, inputs, feeds, outputs)


def bert(graph: TextGraph, batch: int) -> Workload:
    return _transformer(graph, Transformer(30522, decodes=False), batch, tokens=128, past=0)


def decoder(graph: TextGraph, batch: int) -> Workload:
    """One token of GPT-2 after 127, which takes its cache and returns it."""
    return _transformer(graph, Transformer(50257, decodes=True), batch, tokens=1, past=127)


WORKLOADS = {"resnet": resnet, "bert": bert, "decoder": decoder, "training": training_step}
