"""Writes small random transformers as ONNX files, for `layouts` to shard: exports.py FOLDER

Each is exported by both of PyTorch's exporters, which spell attention and sizes differently.
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers

SIZES = {
    "vocab_size": 37,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 48}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": GROUPED,
    "phi3": GROUPED,
    "gemma2": GROUPED | {"head_dim": 8},
    "gpt2": {"n_positions": 16},
    "gpt_neox": {"intermediate_size": 48},
    "falcon": {},
    "bloom": {},
    "opt": {"ffn_dim": 48, "max_position_embeddings": 16},
    "bert": {"intermediate_size": 48, "max_position_embeddings": 16},
}


class Logits(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, family: str) -> None:
        super().__init__()
        config = transformers.AutoConfig.for_model(
            family, use_cache=False, **SIZES, **FAMILIES[family]
        )
        kind: Any = getattr(
            transformers, "AutoModelForMaskedLM" if family == "bert" else "AutoModelForCausalLM"
        )
        self.model = kind.from_config(config)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def main(folder: Path) -> None:
    torch.manual_seed(0)
    names = ["input_ids", "attention_mask"]
    axes = {name: {0: "batch", 1: "sequence"} for name in names}
    feeds = (torch.randint(0, 37, (2, 8)), torch.tensor([[1] * 7 + [0], [1] * 8]))
    exporters: dict[str, dict[str, Any]] = {
        "traced": {"dynamo": False, "dynamic_axes": axes, "opset_version": 17},
        "dynamo": {"dynamic_shapes": axes, "opset_version": 23, "external_data": False},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for family in FAMILIES:
        for exporter, options in exporters.items():
            path = folder / f"{family}_{exporter}.onnx"
            torch.onnx.export(
                Logits(family).eval(), feeds, path, input_names=names, verbose=False, **options
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
