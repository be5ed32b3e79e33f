"""One ResNet-50 with random weights, as a PyTorch module and as a GraphDef, with its gradients."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from benchmarks.common.text_graph import TextGraph


def _conv_norm(inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 1) -> Any:
    conv, norm = (
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
    )
    nn.init.kaiming_normal_(conv.weight)
    nn.init.uniform_(norm.weight, 0.8 * gain, 1.2 * gain)
    nn.init.normal_(norm.bias, 0, 0.1)
    return nn.Sequential(conv, norm)


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, depth: int, stride: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            _conv_norm(inputs, depth, 1),
            nn.ReLU(inplace=True),
            _conv_norm(depth, depth, 3, stride),
            nn.ReLU(inplace=True),
            _conv_norm(depth, 4 * depth, 1, gain=0.2),
        )
        self.side = (
            nn.Sequential() if inputs == 4 * depth else _conv_norm(inputs, 4 * depth, 1, stride)
        )

    def forward(self, x: Any) -> Any:
        return self.main(x).add_(self.side(x)).relu_()


def resnet50() -> Any:
    torch.manual_seed(0)
    layers, inputs = [_conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for depth, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(inputs, depth, 2 if block == 0 and depth > 64 else 1))
            inputs = 4 * depth
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000)]
    return nn.Sequential(*layers).eval().requires_grad_(False)


def _pool_attributes(layer: Any) -> dict[str, Any]:
    size, stride, pad = layer.kernel_size, layer.stride, layer.padding
    return {
        "ksize": [1, size, size, 1],
        "strides": [1, stride, stride, 1],
        "padding": "EXPLICIT",
        "explicit_paddings": [0, 0, pad, pad, pad, pad, 0, 0],
    }


def add_to_graph(graph: TextGraph, layer: Any, x: str) -> str:
    """With channels last."""
    match layer:
        case nn.Sequential():
            for part in layer:
                x = add_to_graph(graph, part, x)
            return x
        case Bottleneck():
            parts = [add_to_graph(graph, part, x) for part in (layer.main, layer.side)]
            return graph.op("Relu", graph.op("AddV2", *parts))
        case nn.Conv2d():
            w = graph.constant(layer.weight.permute(2, 3, 1, 0).numpy())
            return graph.convolution("Conv2D", x, w, strides=layer.stride, pads=layer.padding)
        case nn.BatchNorm2d():
            vectors = (layer.weight, layer.bias, layer.running_mean, layer.running_var)
            operands = [graph.constant(vector.numpy()) for vector in vectors]
            return graph.op(
                "FusedBatchNormV3", x, *operands, U="DT_FLOAT", epsilon=layer.eps, is_training=False
            )
        case nn.ReLU():
            return graph.op("Relu", x)
        case nn.MaxPool2d():
            return graph.op("MaxPool", x, **_pool_attributes(layer))
        case nn.AdaptiveAvgPool2d():
            return graph.op("Mean", x, graph.constant([1, 2], "int32"))
        case nn.Linear():
            product = graph.op("MatMul", x, graph.constant(layer.weight.T.numpy()))
            return graph.op("BiasAdd", product, graph.constant(layer.bias.numpy()))
        case nn.Flatten():
            return x
    raise TypeError(f"no GraphDef form for {layer}")


Backward = Callable[[str], str]


class Tape:
    """Writes a training step. Each layer gives its result, and what turns the result's gradient
    into its input's."""

    def __init__(self, graph: TextGraph, weights: dict[Any, str]) -> None:
        self.graph, self.weights = graph, weights
        self.gradients: dict[Any, str] = {}
        self._inputs: dict[Any, list[int]] = {}  # The sizes of each layer's, with channels last.

    def loss(self, model: Any, x: str, image: Any, labels: str) -> str:
        """The mean over the batch. It also fills `gradients`."""
        graph, batch = self.graph, len(image)

        def note(layer: Any, inputs: Any) -> None:
            self._inputs[layer] = [batch, *inputs[0].shape[2:], inputs[0].shape[1]]

        hooks = [layer.register_forward_pre_hook(note) for layer in model.modules()]
        model(image[:1])
        for hook in hooks:
            hook.remove()
        logits, backward = self._record(model, x)
        losses = graph.op("SparseSoftmaxCrossEntropyWithLogits", logits, labels, Tlabels="DT_INT32")
        backward(graph.op("Mul", f"{losses}:1", graph.constant([1 / batch])))
        return graph.op("Mean", losses, graph.constant([0], "int32"))

    def _record(self, layer: Any, x: str) -> tuple[str, Backward]:
        graph, op = self.graph, self.graph.op
        match layer:
            case nn.Sequential():
                steps = []
                for part in layer:
                    x, step = self._record(part, x)
                    steps.append(step)
                return x, lambda dy: functools.reduce(lambda d, step: step(d), reversed(steps), dy)
            case Bottleneck():
                (main, of_main), (side, of_side) = (
                    self._record(part, x) for part in (layer.main, layer.side)
                )
                y = op("Relu", op("AddV2", main, side))
                return y, lambda dy: op("AddV2", of_main(d := op("ReluGrad", dy, y)), of_side(d))
            case nn.Conv2d():
                return self._convolution(layer, x)
            case nn.BatchNorm2d():
                return self._batch_norm(layer, x)
            case nn.Linear():
                return self._linear(layer, x)
            case nn.ReLU():
                y = op("Relu", x)
                return y, lambda dy: op("ReluGrad", dy, y)
            case nn.MaxPool2d():
                y = add_to_graph(graph, layer, x)
                return y, lambda dy: op("MaxPoolGrad", x, y, dy, **_pool_attributes(layer))
            case nn.AdaptiveAvgPool2d():
                batch, height, width, channels = self._inputs[layer]
                share = graph.constant([1 / (height * width)])
                shape = graph.constant([batch, 1, 1, channels], "int32")
                copies = graph.constant([1, height, width, 1], "int32")
                return add_to_graph(graph, layer, x), lambda dy: op(
                    "Tile", op("Reshape", op("Mul", dy, share), shape), copies
                )
            case nn.Flatten():
                return x, lambda dy: dy
        raise TypeError(f"no gradient for {layer}")

    def _convolution(self, layer: Any, x: str) -> tuple[str, Backward]:
        graph, w = self.graph, self.weights[layer.weight]
        window = functools.partial(graph.convolution, strides=layer.stride, pads=layer.padding)

        def backward(dy: str) -> str:
            sizes = graph.constant(layer.weight.permute(2, 3, 1, 0).shape, "int32")
            self.gradients[layer.weight] = window("Conv2DBackpropFilter", x, sizes, dy)
            return window(
                "Conv2DBackpropInput", graph.constant(self._inputs[layer], "int32"), w, dy
            )

        return window("Conv2D", x, w), backward

    def _batch_norm(self, layer: Any, x: str) -> tuple[str, Backward]:
        op = functools.partial(self.graph.op, U="DT_FLOAT", epsilon=layer.eps, is_training=True)
        scale, none = self.weights[layer.weight], self.graph.constant([])
        y = op("FusedBatchNormV3", x, scale, self.weights[layer.bias], none, none)

        def backward(dy: str) -> str:
            dx = op("FusedBatchNormGradV3", dy, x, scale, f"{y}:3", f"{y}:4", f"{y}:5")
            self.gradients |= {layer.weight: f"{dx}:1", layer.bias: f"{dx}:2"}
            return dx

        return y, backward

    def _linear(self, layer: Any, x: str) -> tuple[str, Backward]:
        op, w = self.graph.op, self.weights[layer.weight]

        def backward(dy: str) -> str:
            self.gradients[layer.weight] = op("MatMul", dy, x, transpose_a=True)
            self.gradients[layer.bias] = op("BiasAddGrad", dy)
            return op("MatMul", dy, w)

        return op(
            "BiasAdd", op("MatMul", x, w, transpose_b=True), self.weights[layer.bias]
        ), backward
