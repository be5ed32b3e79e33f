"""Trains a small classifier on Grapnel's kernels. With --torch, PyTorch does the same beside it."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

import grapnel

BATCH, STEPS, RATE = 256, 200, 0.01
Arrays = dict[str, Any]
# The loss is an output of the model, so a step's gradients are those of the loss.
NETWORK = """<ir_version: 8, opset_import: ["": 17]>
classifier (float[N,2] points, int64[N] labels) => (float loss) {
    sums = Gemm(points, w1, b1)
    hidden = Tanh(sums)
    scores = Gemm(hidden, w2, b2)
    loss = SoftmaxCrossEntropyLoss(scores, labels)
}"""


def first_weights() -> Arrays:
    random = np.random.default_rng(0)
    shapes = {"w1": (2, 32), "b1": (32,), "w2": (32, 2), "b2": (2,)}
    return {name: random.normal(0, 0.5, shape).astype("f") for name, shape in shapes.items()}


def batches() -> Iterator[Arrays]:
    """Points, and whether each lies outside the unit circle."""
    random = np.random.default_rng(1)
    for _ in range(STEPS):
        points = random.normal(size=(BATCH, 2)).astype("f")
        yield {"points": points, "labels": (np.hypot(*points.T) > 1).astype(np.int64)}


def losses_in_grapnel() -> Iterator[float]:
    model = onnx.parser.parse_model(NETWORK)
    for name, value in first_weights().items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    # With a state, each step starts from the weights and the moments that the last one gave.
    session = grapnel.Session(model, train=True, optimizer="adam", state=True)
    for batch in batches():
        yield float(session.run({**batch, "learning_rate": RATE})["loss"])


def losses_in_torch() -> Iterator[float]:
    import torch

    w1, b1, w2, b2 = (torch.tensor(value, requires_grad=True) for value in first_weights().values())
    optimizer = torch.optim.Adam([w1, b1, w2, b2], RATE)
    for batch in batches():
        points, labels = map(torch.from_numpy, batch.values())
        loss = torch.nn.functional.cross_entropy((points @ w1 + b1).tanh() @ w2 + b2, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", action="store_true")
    runs = [losses_in_grapnel(), *([losses_in_torch()] if parser.parse_args().torch else [])]
    for step, losses in enumerate(zip(*runs, strict=True), 1):
        if step == 1 or step % 50 == 0:
            print(step, *(f"{loss:.5f}" for loss in losses))


if __name__ == "__main__":
    main()
