"""Builds each model of the published tables without its weights, and writes it as ONNX."""

import argparse
import sys
from pathlib import Path

import timm
import torch
import torchvision
import transformers

from benchmarks.prices.accuracy_published import file_of, published_runs
from benchmarks.prices.accuracy_tensorrt import MERGED, TORCHVISION

sys.path.insert(0, str(Path(__file__).parents[2] / "python/grapnel"))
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
    images = torch.zeros(2, 3, size, size)
    if name.startswith(TORCHVISION):
        return torchvision.models.get_model(name.removeprefix(TORCHVISION)), images
    if name.startswith(MERGED):
        plain = timm.create_model(name.removeprefix(MERGED)).eval()
        return timm.utils.reparameterize_model(plain, inplace=True), images
    return timm.create_model(name), images


def write(name: str, size: int, folder: Path) -> Path:
    """A model that has nothing to merge becomes a link to its plain form."""
    path = folder / file_of(name, size)
    if path.exists():
        return path
    plain = name.removeprefix(MERGED)
    with torch.device("meta"):
        module, x = build(name, size)
        is_plain = plain != name and repr(module) == repr(build(plain, size)[0])
    if is_plain:
        path.symlink_to(write(plain, size, folder).name)
    else:
        export(module.eval(), (x,), {}, ({0: "batch"},), path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder of whole models' published times")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for name, size in dict.fromkeys((run.model, run.size) for run in published_runs(args.tables)):
        try:
            write(name, size, args.output)
        except (RuntimeError, AssertionError) as error:
            print(f"{name} is left out: {str(error).splitlines()[0]}", file=sys.stderr)


if __name__ == "__main__":
    main()
