"""A Llama's prefill and decoding in 8 and 4 bits, through the Python package and in llama.cpp.

Both give the last token's logits, and keep their cache in f16. llama.cpp has its defaults, and Q8_0
or Q4_0 in every matrix.
With --text, each file's divergence from fp32 is the mean over that text of KL(fp32 || it).
"""

import argparse
import ctypes
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import llama_cpp
import ml_dtypes  # noqa: F401 (It gives NumPy bf16.)
import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import grapnel
from benchmarks.common import onnx_runners
from benchmarks.common.measure import print_header, print_row

SHORT_PROMPT, SAMPLE_TOKENS, SAMPLES, SCORED_TOKENS, SCORED_PARTS = 16, 256, 16, 512, 4


class Decoder(NamedTuple):
    reset: Callable[[], None]
    logits: Callable[[Any, bool], Any]  # From tokens, and whether all their logits are wanted.
    file: Path


def write_gguf(folder: Path, bits: int, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    kind = gguf.GGMLQuantizationType[f"Q{bits}_0"]
    for name, stored in load_file(folder / "model.safetensors").items():
        weights = stored.astype(np.float32)
        # llama.cpp turns neighbours in a head, where transformers turns numbers half a head apart.
        if count := heads if "q_proj" in name else key_heads if "k_proj" in name else 0:
            by_half = weights.reshape(count, 2, -1, weights.shape[1])
            weights = by_half.swapaxes(1, 2).reshape(weights.shape)
        own_name = names.get_name(name, try_suffixes=(".weight",))
        if weights.ndim == 1:
            writer.add_tensor(own_name, weights)
        else:
            writer.add_tensor(own_name, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def in_llama_cpp(path: Path, args: argparse.Namespace) -> Decoder:
    model = llama_cpp.llama_model_load_from_file(
        bytes(path), llama_cpp.llama_model_default_params()
    )
    options = llama_cpp.llama_context_default_params()
    options.n_ctx = options.n_batch = max(args.prompt, SCORED_TOKENS, SHORT_PROMPT + args.steps)
    options.n_threads = options.n_threads_batch = args.threads
    context = llama_cpp.llama_init_from_model(model, options)
    vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def logits(tokens: Any, of_all: bool) -> Any:
        held = (ctypes.c_int32 * len(tokens))(*tokens.tolist())
        batch = llama_cpp.llama_batch_get_one(held, len(tokens))
        if of_all:
            batch.logits = (ctypes.c_int8 * len(tokens))(*[1] * len(tokens))
        if llama_cpp.llama_decode(context, batch) != 0:
            raise RuntimeError("llama.cpp failed")
        rows = len(tokens) if of_all else 1
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(context), (rows, vocabulary))

    memory = llama_cpp.llama_get_memory(context)
    return Decoder(lambda: llama_cpp.llama_memory_clear(memory, True), logits, path)


def in_grapnel(path: Path, args: argparse.Namespace, fp16_cache: bool = True) -> Decoder:
    session = grapnel.Session(path, state=True, threads=args.threads, fp16_cache=fp16_cache)
    last = np.array([-1])

    def logits(tokens: Any, of_all: bool) -> Any:
        feeds = {"input_ids": tokens[None]}
        if not of_all and len(tokens) > 1:
            feeds["logits_to_keep"] = last
        return session.run(feeds)["logits"][0]

    return Decoder(session.reset, logits, path)


def tokens_of(text: Path, folder: Path, parts: int, length: int) -> Any:
    """So many stretches, spread over the text."""
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text.read_text()).ids
    starts = np.linspace(0, len(tokens) - length, parts).astype(int)
    return np.array([tokens[start : start + length] for start in starts])


def both_decoders(bits: int, args: argparse.Namespace) -> dict[str, Decoder]:
    ours, theirs = (args.work / f"{args.folder.name}-{bits}.{kind}" for kind in ("grapnel", "gguf"))
    if not theirs.exists():
        write_gguf(args.folder, bits, theirs)
    if not ours.exists():
        flags = [f"--weights=int{bits}"]
        if args.samples and bits == 4:
            samples = tokens_of(args.samples, args.folder, SAMPLES, SAMPLE_TOKENS)
            np.savez(args.work / "samples.npz", input_ids=samples)
            flags += [f"--data={args.work}/samples.npz", "--max-error=inf"]
        onnx_runners.grapnel("quantize", args.folder, "-o", ours, *flags)
    return {"Grapnel": in_grapnel(ours, args), "llama.cpp": in_llama_cpp(theirs, args)}


def tokens_a_second(decoder: Decoder, args: argparse.Namespace) -> tuple[float, float]:
    """Of a whole prompt, and of single tokens after a short one."""
    random = np.random.default_rng(0)

    def seconds(count: int) -> float:
        tokens = random.integers(1000, size=count)
        start = time.perf_counter()
        decoder.logits(tokens, False)
        return time.perf_counter() - start

    decoder.reset()
    prefill = args.prompt / seconds(args.prompt)
    decoder.reset()
    seconds(SHORT_PROMPT)
    return prefill, args.steps / sum(seconds(1) for _ in range(args.steps))


def log_probabilities(decoder: Decoder, text: Any) -> Any:
    parts = []
    for tokens in text:
        decoder.reset()
        logits = decoder.logits(tokens, True)
        shifted = logits - logits.max(-1, keepdims=True)
        parts.append(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
    return np.concatenate(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of a Llama")
    parser.add_argument("work", type=Path, help="keeps the quantized files for later runs")
    parser.add_argument("--text", type=Path, help="to measure the divergence on")
    parser.add_argument("--samples", type=Path, help="another text, for Grapnel's 4-bit rounding")
    parser.add_argument("--bits", type=int, nargs="+", default=[8, 4])
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    llama_cpp.llama_backend_init()
    if args.text:
        text = tokens_of(args.text, args.folder, SCORED_PARTS, SCORED_TOKENS)
        exact = log_probabilities(in_grapnel(args.folder, args, fp16_cache=False), text)
    print_header(
        *("Bits", "Runner", "File, MiB", "Prefill, tokens/s", "speed-up"),
        *("Decoding", "speed-up", "Divergence"),
    )
    for bits in args.bits:
        decoders = both_decoders(bits, args)
        rates: dict[str, list[tuple[float, float]]] = {name: [] for name in decoders}
        for index in range(args.rounds + 1):
            for name in list(decoders)[:: -1 if index % 2 else 1]:
                rates[name].append(tokens_a_second(decoders[name], args))
        for name, decoder in decoders.items():
            # The first round packs the weights and makes the plans.
            own, peers = np.array(rates[name][1:]), np.array(rates["llama.cpp"][1:])
            cells = [
                statistics.median(rows[:, part]) for part in (0, 1) for rows in (own, own / peers)
            ]
            divergence = ""
            if args.text:
                gaps = np.exp(exact) * (exact - log_probabilities(decoder, text))
                divergence = f"{gaps.sum(-1).mean():.4f}"
            print_row(str(bits), name, decoder.file.stat().st_size / 2**20, *cells, divergence)


if __name__ == "__main__":
    main()
