"""Writes a Hugging Face config.json for each row of the measurements' models.csv."""

import csv
from collections.abc import Mapping
from pathlib import Path

Row = Mapping[str, str]
Config = dict[str, object]


def read_table(path: Path) -> list[dict[str, str]]:
    """Without the columns that hold a rival's predictions."""
    with path.open(newline="") as file:
        return [
            {name: cell for name, cell in row.items() if not name.startswith("aic_")}
            for row in csv.DictReader(file)
        ]


def config_of(row: Row) -> Config:
    name = row["model"]
    config: Config = {
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "hidden_act": "silu",
        "max_position_embeddings": 131072,
        "num_hidden_layers": int(row["layers"]),
        "hidden_size": int(row["hidden"]),
        "num_attention_heads": int(row["heads"]),
        "num_key_value_heads": int(row["kv_heads"]),
        "intermediate_size": int(row["ffn"] or row["expert_ffn"]),
        "vocab_size": int(row["vocab"]),
        "tie_word_embeddings": row["tied"] == "1",
    }
    if row["head_dim"]:
        config["head_dim"] = int(row["head_dim"])
    if row["experts"]:
        return config | mixture_of(row)
    if row["gated"] == "0":
        # No family is Falcon's, so it is given a gated network with as many weights.
        config["intermediate_size"] = round(int(row["ffn"]) * 2 / 3 / 128) * 128
    if name.startswith("mistral"):
        config |= {"model_type": "mistral", "sliding_window": 4096}
    elif name.startswith("qwen"):
        config["model_type"] = name[:5]
    return config


def mixture_of(row: Row) -> Config:
    experts, width = int(row["experts"]), int(row["expert_ffn"])
    config: Config = {"num_experts_per_tok": int(row["top_k"])}
    if row["kv_rank"]:
        return config | {
            "model_type": "deepseek_v3",
            "n_routed_experts": experts,
            "n_shared_experts": int(row["shared_experts"]),
            "moe_intermediate_size": width,
            "first_k_dense_replace": int(row["dense_layers"]),
            "q_lora_rank": int(row["q_rank"]),
            "kv_lora_rank": int(row["kv_rank"]),
            "qk_nope_head_dim": int(row["qk_nope_dim"]),
            "qk_rope_head_dim": int(row["qk_rope_dim"]),
            "v_head_dim": int(row["v_dim"]),
        }
    if row["model"].startswith("mixtral"):
        return config | {"model_type": "mixtral", "num_local_experts": experts}
    if row["model"].startswith("gpt-oss"):
        return config | {"model_type": "gpt_oss", "num_local_experts": experts}
    return config | {
        "model_type": "qwen3_moe",
        "num_experts": experts,
        "moe_intermediate_size": width,
    }
