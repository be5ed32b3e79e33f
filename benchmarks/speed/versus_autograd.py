"""Derived training steps, beside eager PyTorch. It needs PyTorch, timm and transformers."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm
import torch
import transformers
from torch.utils.checkpoint import checkpoint

from benchmarks.common import onnx_runners as runners
from benchmarks.common.measure import print_header, print_row
from benchmarks.common.onnx_runners import grapnel

NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
BLOCKS = ("Bottleneck", "BasicBlock", "Block", "BertLayer", "LlamaDecoderLayer")


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        # Without a mask, a decoder looks for packed sequences with an op that does not export.
        return self.model(x, attention_mask=torch.ones_like(x))[0]


def subject(name: str) -> tuple[Any, Any]:
    """With random weights, and without dropout, whose masks would differ."""
    name, batch = name.split(":")
    tokens = torch.randint(0, 4000, (int(batch), 128))
    if name == "bert":
        return FirstOutput(
            transformers.BertModel(transformers.BertConfig(**NO_DROPOUT), False)
        ), tokens
    if name == "decoder":
        sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 4}
        heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
        config = transformers.LlamaConfig(
            vocab_size=4096, tie_word_embeddings=True, use_cache=False, **sizes, **heads
        )
        return FirstOutput(transformers.LlamaForCausalLM(config)), tokens
    model = timm.create_model(name)
    for key, value in model.named_parameters():
        # Fresh scales are 0 or 1, which would hide mistakes.
        if value.ndim == 1:
            value.data = 0.1 * torch.randn_like(value) + (0 if key.endswith("bias") else 0.6)
    return model, torch.randn(int(batch), 3, 224, 224)


def step(model: Any, x: Any, dy: Any) -> None:
    model.zero_grad()
    model(x).backward(dy)


def saved_bytes(model: Any, x: Any) -> int:
    """What autograd keeps for the backward pass, without the weights."""
    kept = {}

    def keep(tensor: Any) -> Any:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model(x)
    for weight in model.parameters():
        kept.pop(weight.untyped_storage().data_ptr(), None)
    return sum(kept.values())


def checkpoint_each_block(model: Any) -> None:
    for block in model.modules():
        if type(block).__name__ in BLOCKS:
            block.forward = lambda *a, run=block.forward, **k: checkpoint(
                run, *a, use_reentrant=False, **k
            )


def gradient_error(model: Any, path: Path, folder: Path, flags: list[str]) -> float:
    """The distance from autograd's, over its length, for the weight where that is largest."""
    stored = {tensor.name for tensor in onnx.load(path).graph.initializer}
    weights = {name: w.grad.numpy() for name, w in model.named_parameters() if name in stored}
    ours = runners.grapnel_outputs(path, [f"{name}.grad" for name in weights], folder, *flags)
    # Some are zero but for rounding, such as that of a key's bias.
    least = 1e-4 * max(np.linalg.norm(gradient) for gradient in weights.values())
    pairs = zip(ours, weights.values(), strict=True)
    return max(float(np.linalg.norm(a - b) / max(np.linalg.norm(b), least)) for a, b in pairs)


def race(name: str, folder: Path, args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    model, x = subject(name)
    path, training = folder / "model.onnx", torch.onnx.TrainingMode.TRAINING
    torch.onnx.export(
        model.train(),
        (x,),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamo=False,
        opset_version=17,
        training=training,
        do_constant_folding=False,
    )
    dy = torch.randn_like(model(x))
    step(model, x, dy)
    flags = ["--train", f"--threads={args.threads}"]
    flags += runners.feed_flags({"x": x.numpy(), "y.grad": dy.numpy()}, folder)
    error, cost = gradient_error(model, path, folder, flags), grapnel("cost", path, *flags)
    activations = cost["training"]["activation_bytes"]
    others = cost["peak_bytes"] - activations
    held = {}

    def timer(key: str, *more: str) -> runners.Timer:
        def median_ms(seconds: float) -> float:
            report = grapnel("bench", path, *flags, *more, f"--seconds={seconds}", "--runs=2")
            held[key] = report["held_bytes"]
            return float(report["median_us"]) / 1e3

        return median_ms

    timers = {"Grapnel": timer("Grapnel"), "PyTorch": runners.timer_of(lambda: step(model, x, dy))}
    planning = 0.0
    for share in args.shares:
        budget = f"--max-memory={int(others + share * activations)}"
        start = time.perf_counter()
        try:
            grapnel("cost", path, *flags, "--recompute", budget)
            timers[f"{share:.0%}"] = timer(f"{share:.0%}", budget)
        except RuntimeError as refusal:
            print(f"{name} at {share:.0%}: {refusal}")
        planning = max(planning, time.perf_counter() - start)
    twin = subject(name)[0].train()
    checkpoint_each_block(twin)
    if args.shares:
        timers["checkpoint"] = runners.timer_of(lambda: step(twin, x, dy))
    rounds = runners.take_turns(timers, args.rounds, args.seconds)

    def trade(share: float, plain: str, thrifty: str) -> str:
        return f"{share:.0%} for {rounds.speedup(plain, thrifty) - 1:+.0%}"

    budgets = [
        trade(1 - (held["Grapnel"] - held[key]) / activations, "Grapnel", key)
        if key in held
        else "does not fit"
        for key in (f"{share:.0%}" for share in args.shares)
    ]
    print_row(
        name,
        f"{error:.0e}",
        rounds.ms("Grapnel"),
        rounds.speedup("Grapnel", "PyTorch"),
        f"{cost['time_us'] / 1e3 / rounds.ms('Grapnel') - 1:+.0%}",
        f"{cost['peak_bytes'] / held['Grapnel'] - 1:+.1%}",
        *budgets,
        trade(saved_bytes(twin, x) / saved_bytes(model, x), "PyTorch", "checkpoint")
        if args.shares
        else "",
        planning,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    standard = ["resnet50:8", "vit_small_patch16_224:4", "bert:4", "decoder:8"]
    parser.add_argument("models", nargs="*", default=standard, metavar="NAME:BATCH")
    parser.add_argument(
        "--shares", type=float, nargs="*", default=[0.4, 0.25], help="of the activations"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    budgets = (f"Budget of {share:.0%}" for share in args.shares)
    print_header(
        *itertools.chain(
            (
                "Model and batch",
                "Gradients' error",
                "ms",
                "Over PyTorch",
                "Time's error",
                "Memory's error",
            ),
            budgets,
            ("PyTorch's checkpoints", "Pricing a budget, s"),
        )
    )
    with tempfile.TemporaryDirectory() as work:
        for name in args.models:
            race(name, Path(work), args)


if __name__ == "__main__":
    main()
