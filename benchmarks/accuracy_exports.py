"""Builds each model of the published tables without its weights, and writes it as ONNX."""

import argparse
import sys
from pathlib import Path

import timm
import torch
import transformers
from accuracy_published import published_runs

sys.path.insert(0, str(Path(__file__).parent.parent / "python/grapnel"))
from _torch_export import export  # The package's own, which needs no built library.

Example = tuple[torch.nn.Module, torch.Tensor]


class FirstResult(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.inner(x)[0]


def bert_config(layers: int, hidden: int, heads: int) -> transformers.BertConfig:
    return transformers.BertConfig(
        num_hidden_layers=layers,
        hidden_size=hidden,
        num_attention_heads=heads,
        intermediate_size=4 * hidden,
        attn_implementation="eager",
    )


def build(name: str, size: int) -> Example:
    """`size` is the side of an image, or the length of a sequence. The batch is 2."""
    tokens = torch.zeros(2, size, dtype=torch.int64)
    if name == "bert_large":
        config = bert_config(24, 1024, 16)
        return FirstResult(transformers.BertForSequenceClassification(config)), tokens
    if name == "gpt2_large":
        config = transformers.GPT2Config(
            n_layer=36, n_embd=1280, n_head=20, use_cache=False, attn_implementation="eager"
        )
        return FirstResult(transformers.GPT2LMHeadModel(config)), tokens
    if name == "bert-base-encoder":
        encoder = transformers.BertModel(bert_config(12, 768, 12)).encoder
        return FirstResult(encoder), torch.zeros(2, size, 768)
    return timm.create_model(name), torch.zeros(2, 3, size, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder of whole models' published times")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for run in {run.file: run for run in published_runs(args.tables)}.values():
        if (path := args.output / run.file).exists():
            continue
        try:
            with torch.device("meta"):
                module, x = build(run.model, run.size)
            export(module.eval(), (x,), {}, ({0: "batch"},), path)
        except (RuntimeError, AssertionError) as error:
            print(f"{run.model} is left out: {str(error).splitlines()[0]}", file=sys.stderr)


if __name__ == "__main__":
    main()
