"""Derived training steps, beside eager PyTorch with channels last.

With --shares it measures what a budget for the activations costs, beside PyTorch's checkpoints.
It needs PyTorch, timm and transformers.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm
import torch
import transformers
from torch.utils.checkpoint import checkpoint

from benchmarks.common import limits, runners
from benchmarks.common.race import Rounds, call_timer, grapnel, grapnel_timer
from benchmarks.common.report import Cell, Table

IMAGE_MODELS = ("resnet50", "mobilenetv2_100", "efficientnet_b0", "regnety_008", "convnext_atto")
MODELS = [f"{name}:8" for name in (*IMAGE_MODELS, "vit_small_patch16_224", "minilm", "decoder")]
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
    if name in ("bert", "minilm"):
        small = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
        encoder = transformers.BertConfig(**NO_DROPOUT, **(small if name == "minilm" else {}))
        return FirstOutput(transformers.BertModel(encoder, False)), tokens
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


class Step:
    """One model's step in PyTorch, and the file and the flags of the same in Grapnel."""

    def __init__(self, name: str, folder: Path, threads: int) -> None:
        torch.manual_seed(0)
        self.model, self.x = subject(name)
        self.path = folder / "model.onnx"
        torch.onnx.export(
            self.model.train(),
            (self.x,),
            self.path,
            input_names=["x"],
            output_names=["y"],
            dynamo=False,
            opset_version=17,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
        self.dy = torch.randn_like(self.model(self.x))
        self.flags = ["--train", f"--threads={threads}"]
        self.flags += runners.feed_flags({"x": self.x.numpy(), "y.grad": self.dy.numpy()}, folder)
        self.cost = grapnel("cost", self.path, *self.flags)
        if self.x.ndim == 4:
            self.model.to(memory_format=torch.channels_last)
            self.x = self.x.contiguous(memory_format=torch.channels_last)
        self.timers = {
            "Grapnel": grapnel_timer(self.path, *self.flags),
            "PyTorch": call_timer(step, self.model, self.x, self.dy),
        }


def race(name: str, folder: Path, args: argparse.Namespace) -> list[Cell]:
    own = Step(name, folder, args.threads)
    peak = limits.multiplying_timer(own.cost["macs"], 32, args.threads)
    rounds = Rounds({"Peak": peak, **own.timers}, args.rounds, args.seconds)
    return [
        *rounds.result("Grapnel", ["PyTorch"]),
        rounds.share_of_peak("Grapnel", "Peak"),
        f"{gradient_error(own.model, own.path, folder, own.flags):.1g}",
        f"{own.cost['peak_bytes'] / rounds.reported('Grapnel', 'held_bytes') - 1:+.1%}",
    ]


def trade_time_for_memory(name: str, folder: Path, args: argparse.Namespace) -> list[Cell]:
    own, twin = Step(name, folder, args.threads), subject(name)[0].train()
    twin.to(memory_format=torch.channels_last)
    checkpoint_each_block(twin)
    timers = own.timers | {"checkpoints": call_timer(step, twin, own.x, own.dy)}
    activations = own.cost["training"]["activation_bytes"]
    for share in args.shares:
        budget = f"--max-memory={int(own.cost['peak_bytes'] - (1 - share) * activations)}"
        with contextlib.suppress(RuntimeError):  # It does not fit.
            grapnel("cost", own.path, *own.flags, "--recompute", budget)
            timers[str(share)] = grapnel_timer(own.path, *own.flags, budget)
    rounds = Rounds(timers, args.rounds, args.seconds)

    def trade(left: float, plain: str, thrifty: str) -> str:
        return f"{left:.0%} for {rounds.speedup(plain, thrifty) - 1:+.0%}"

    def left_by(key: str) -> float:
        saved = rounds.reported("Grapnel", "held_bytes") - rounds.reported(key, "held_bytes")
        return float(1 - saved / activations)

    return [
        *(
            trade(left_by(key), "Grapnel", key) if key in timers else "Does not fit"
            for key in map(str, args.shares)
        ),
        trade(saved_bytes(twin, own.x) / saved_bytes(own.model, own.x), "PyTorch", "checkpoints"),
    ]


def main() -> None:
    parser = runners.race_parser(__doc__, rounds=3, seconds=0)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="NAME:BATCH")
    parser.add_argument("--shares", type=float, nargs="+", help="of the activations")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    titles = ["Grapnel, ms", "PyTorch", "Lead", "Share of peak", "Gradients' error"]
    titles += ["Predicted memory's error"]
    if args.shares:
        titles = [*(f"Budget of {share:.0%}" for share in args.shares), "PyTorch's checkpoints"]
    row_of = trade_time_for_memory if args.shares else race
    with tempfile.TemporaryDirectory() as work, Table("Model and batch", *titles) as table:
        for name in args.models:
            table.add(name.replace(":", ", "), *row_of(name, Path(work), args))


if __name__ == "__main__":
    main()
