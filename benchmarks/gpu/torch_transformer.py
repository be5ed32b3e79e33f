"""BERT-base and GPT-2 with random weights, in PyTorch and as a graph."""

import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks.common.text_graph import TextGraph


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))


class Transformer(nn.Module):  # type: ignore[misc]
    """An encoder normalizes after each block, and gives its hidden states. A decoder normalizes
    before, and gives logits and then each layer's keys and values. It takes one token at a time, so
    it needs no causal mask."""

    def __init__(self, words: int, decodes: bool, layers: int = 12, heads: int = 12) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.decodes, self.heads, self.width = decodes, heads, 64 * heads
        self.words, self.positions = nn.Embedding(words, self.width), nn.Embedding(128, self.width)
        self.layers = nn.ModuleList(Layer(self.width) for _ in range(layers))
        self.norm = nn.LayerNorm(self.width)
        self.eval().requires_grad_(False)
        for module in self.modules():
            if isinstance(module, nn.LayerNorm):
                module.weight.uniform_(0.8, 1.2)
                module.bias.normal_(0, 0.1)

    def forward(self, ids: Any, mask: Any, *cache: Any) -> Any:
        x = self.words(ids) + self.positions.weight[mask.shape[1] - ids.shape[1] : mask.shape[1]]
        visible, kept = (mask != 0)[:, None, None], list[Any]()
        x = x if self.decodes else self.norm(x)
        for index, layer in enumerate(self.layers):
            h = layer.norms[0](x) if self.decodes else x
            q, k, v = (
                part(h).unflatten(-1, (self.heads, -1)).transpose(1, 2)
                for part in (layer.q, layer.k, layer.v)
            )
            if self.decodes:
                k, v = torch.cat([cache[2 * index], k], 2), torch.cat([cache[2 * index + 1], v], 2)
                kept += [k, v]
            attended = functional.scaled_dot_product_attention(q, k, v, visible)
            x = x + layer.out(attended.transpose(1, 2).flatten(2))
            h = layer.norms[1 if self.decodes else 0](x)
            x = (x if self.decodes else h) + layer.down(functional.gelu(layer.up(h)))
            x = x if self.decodes else layer.norms[1](x)
        return (self.norm(x) @ self.words.weight.T, *kept) if self.decodes else (x,)

    def add_to_graph(
        self, graph: TextGraph, inputs: list[str], batch: int, tokens: int, past: int
    ) -> list[str]:
        """The same as `forward`, in the plain ops that an exporter writes."""
        op = graph.op

        def ints(*values: int) -> str:
            return graph.constant(values, "int32")

        def scalar(value: float, dtype: str | None = None) -> str:
            return op(
                "Reshape",
                graph.constant([value], dtype),
                ints(),
                T="DT_INT32" if dtype else "DT_FLOAT",
            )

        def linear(layer: Any, x: str) -> str:
            product = op("BatchMatMulV2", x, graph.constant(layer.weight.T.numpy()))
            return op("AddV2", product, graph.constant(layer.bias.numpy()))

        def norm(layer: Any, x: str) -> str:
            d = op("Sub", x, op("Mean", x, ints(-1), keep_dims=True))
            variance = op("Mean", op("Square", d), ints(-1), keep_dims=True)
            y = op("Mul", d, op("Rsqrt", op("AddV2", variance, scalar(layer.eps))))
            y = op("Mul", y, graph.constant(layer.weight.numpy()))
            return op("AddV2", y, graph.constant(layer.bias.numpy()))

        def gelu(x: str) -> str:
            gate = op("AddV2", op("Erf", op("Mul", x, scalar(math.sqrt(0.5)))), scalar(1))
            return op("Mul", op("Mul", x, scalar(0.5)), gate)

        def split_heads(x: str) -> str:
            return op(
                "Transpose", op("Reshape", x, ints(batch, tokens, self.heads, 64)), ints(0, 2, 1, 3)
            )

        ids, mask, *cache = inputs
        words = graph.constant(self.words.weight.numpy())
        x = op("GatherV2", words, ids, scalar(0, "int32"))
        x = op("AddV2", x, graph.constant(self.positions.weight[past : past + tokens].numpy()))
        hidden = op("Sub", scalar(1), op("Cast", mask, SrcT="DT_INT32", DstT="DT_FLOAT"))
        bias = op("Reshape", op("Mul", hidden, scalar(-1e9)), ints(batch, 1, 1, past + tokens))
        kept: list[str] = []
        x = x if self.decodes else norm(self.norm, x)
        for index, layer in enumerate(self.layers):
            h = norm(layer.norms[0], x) if self.decodes else x
            q, k, v = (split_heads(linear(part, h)) for part in (layer.q, layer.k, layer.v))
            if self.decodes:
                k = op("ConcatV2", cache[2 * index], k, scalar(2, "int32"))
                v = op("ConcatV2", cache[2 * index + 1], v, scalar(2, "int32"))
                kept += [k, v]
            scores = op("Mul", op("BatchMatMulV2", q, k, adj_y=True), scalar(1 / 8))
            attended = op("BatchMatMulV2", op("Softmax", op("AddV2", scores, bias)), v)
            joined = op(
                "Reshape",
                op("Transpose", attended, ints(0, 2, 1, 3)),
                ints(batch, tokens, self.width),
            )
            x = op("AddV2", x, linear(layer.out, joined))
            h = norm(layer.norms[1 if self.decodes else 0], x)
            x = op("AddV2", x if self.decodes else h, linear(layer.down, gelu(linear(layer.up, h))))
            x = x if self.decodes else norm(layer.norms[1], x)
        if not self.decodes:
            return [x]
        return [op("BatchMatMulV2", norm(self.norm, x), words, adj_y=True), *kept]
