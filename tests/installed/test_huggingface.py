"""Hugging Face folders against transformers. Run these under `./dev torch`."""

import json

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import save_file

SIZES = {
    "vocab_size": 97,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 300.0,
    "factor": 4.0,
    "original_max_position_embeddings": 16,
}
LATENTS = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 24,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8,
    "v_head_dim": 10,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 20,
    "n_routed_experts": 12,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 3,
}
GPT2 = {"vocab_size": 97, "n_embd": 48, "n_layer": 3, "n_head": 4, "n_positions": 64}
CASES = {
    "llama": ("llama", {"rope_parameters": LLAMA3}),
    "llama with biases": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True, "head_dim": 16},
    ),
    "mistral": ("mistral", {"sliding_window": 5}),
    "qwen2": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 2},
    ),
    "qwen3": ("qwen3", {"head_dim": 20, "rope_parameters": YARN}),
    "gpt2": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "mixtral": ("mixtral", {"num_local_experts": 5, "num_experts_per_tok": 2}),
    "qwen3_moe": (
        "qwen3_moe",
        {
            "num_experts": 6,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 20,
            "mlp_only_layers": [1],
        },
    ),
    "deepseek_v3": (
        "deepseek_v3",
        LATENTS
        | {"q_lora_rank": 16, "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}},
    ),
    "deepseek_v3 with plain queries": (
        "deepseek_v3",
        LATENTS | {"q_lora_rank": None, "rope_interleave": False, "norm_topk_prob": False},
    ),
    "gpt_oss": (
        "gpt_oss",
        {
            "head_dim": 16,
            "sliding_window": 4,
            "num_local_experts": 6,
            "num_experts_per_tok": 2,
            "max_position_embeddings": 131072,
        },
    ),
}


def tiny_model(case):
    """Every tensor is random and large enough to matter, even those that start as ones or zeros."""
    family, fields = CASES[case]
    sizes = GPT2 | {"bos_token_id": 1, "eos_token_id": 2} if family == "gpt2" else SIZES
    config = transformers.AutoConfig.for_model(family, **(sizes | fields))
    torch.manual_seed(len(case))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for name, tensor in model.state_dict().items():
        # gpt-oss cuts its gates at 7.
        spread = 0.6 if family == "gpt_oss" and "gate_up" in name else 0.15
        tensor.normal_(1 if "norm" in name or "ln_" in name else 0, spread)
    return model.eval().requires_grad_(False)


def assert_same_logits(grapnel, source, model, tolerance=1e-4, **options):
    ids = torch.randint(97, (2, 14))
    expected = model(ids).logits.numpy()
    session = grapnel.Session(source, state=True, threads=2, **options)
    # A prompt, a second piece of it, and then one token at a time.
    for begin, end in [(0, 6), (6, 9), *((i, i + 1) for i in range(9, 14))]:
        logits = session.run({"input_ids": ids[:, begin:end].numpy()})["logits"]
        np.testing.assert_allclose(logits, expected[:, begin:end], rtol=0, atol=tolerance)


@pytest.mark.parametrize("case", CASES)
def test_each_family_gives_the_logits_of_transformers(grapnel, tmp_path, case):
    model = tiny_model(case)
    model.save_pretrained(tmp_path)
    assert_same_logits(grapnel, tmp_path, model)


@pytest.mark.parametrize("case", ["llama", "gpt2", "deepseek_v3"])
def test_a_cache_in_f16_stays_near_them(grapnel, tmp_path, case):
    model = tiny_model(case)
    model.save_pretrained(tmp_path)
    assert_same_logits(grapnel, tmp_path, model, tolerance=2e-2, fp16_cache=True)
    with pytest.raises(AssertionError):
        assert_same_logits(grapnel, tmp_path, model, tolerance=2e-5, fp16_cache=True)


@pytest.mark.parametrize("case", ["llama", "gpt2", "gpt_oss", "deepseek_v3"])
def test_padding_is_hidden_by_a_mask_and_positions(grapnel, tmp_path, case):
    model = tiny_model(case)
    model.save_pretrained(tmp_path)
    mask = torch.tensor([[0, 0, 0, 1, 1, 1, 1], [1] * 7])
    feeds = {
        "input_ids": torch.randint(97, (2, 7)),
        "attention_mask": mask,
        "position_ids": (mask.cumsum(1) - 1).clamp(min=0),
    }
    logits = grapnel.Session(tmp_path).run({name: x.numpy() for name, x in feeds.items()})["logits"]
    expected = model(**feeds).logits
    np.testing.assert_allclose(logits[mask == 1], expected[mask == 1], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [("mixtral", torch.bfloat16), ("gpt_oss", torch.bfloat16), ("deepseek_v3", torch.float16)],
)
def test_shards_of_16_bits_are_computed_in_f32(grapnel, tmp_path, case, dtype):
    model = tiny_model(case)
    for tensor in model.state_dict().values():
        tensor.copy_(tensor.to(dtype))
    exact = {name: buffer.clone() for name, buffer in model.named_buffers()}
    model.to(dtype).save_pretrained(tmp_path, max_shard_size="40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    for name, buffer in model.float().named_buffers():
        buffer.copy_(exact[name])
    assert_same_logits(grapnel, tmp_path / "config.json", model)


def test_experts_may_be_stored_in_stacks(grapnel, tmp_path):
    model = tiny_model("qwen3_moe")
    model.config.save_pretrained(tmp_path)
    assert "model.layers.0.mlp.experts.gate_up_proj" in model.state_dict()
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    assert_same_logits(grapnel, tmp_path, model)


def test_a_config_of_transformers_4_means_the_same(grapnel, tmp_path):
    model = tiny_model("llama")
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    config["torch_dtype"] = config.pop("dtype")
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_same_logits(grapnel, tmp_path, model)


@pytest.mark.parametrize("case", ["gpt_oss", "deepseek_v3"])
def test_an_optimized_model_is_saved_and_opens_again(grapnel, tmp_path, case):
    model = tiny_model(case)
    model.save_pretrained(tmp_path)
    saved = tmp_path / "model.grapnel"
    sizes = {"batch": 2, "sequence": 3, "past": 4}
    grapnel.optimize(tmp_path, saved, dims=sizes, require_verify=True)
    assert_same_logits(grapnel, saved, model)


def test_smollm2_generates_the_same_tokens(grapnel):
    folder = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        allow_patterns=["*.json", "*.txt", "model.safetensors"],
        ignore_patterns=["*/*"],
    )
    prompt = transformers.AutoTokenizer.from_pretrained(folder)("A grapnel is", return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = model.generate(**prompt, min_new_tokens=24, max_new_tokens=24, do_sample=False)

    session = grapnel.Session(folder, state=True)
    tokens = fed = prompt.input_ids.numpy()
    for _ in range(24):
        fed = session.run({"input_ids": fed})["logits"][:, -1:].argmax(-1)
        tokens = np.concatenate([tokens, fed], axis=1)
    assert tokens.tolist() == expected.tolist()
