"""A Llama's prefill and decoding in 8 and 4 bits, through the Python package and in llama.cpp.

Both give the last token's logits, and keep their cache in f16. llama.cpp has its defaults, and Q8_0
or Q4_0 in every matrix.
With --text, for a model with a tokenizer, each file's divergence from fp32 is the mean
over that text of KL(fp32 || it).
"""

import argparse
import ctypes
import json
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import llama_cpp
import ml_dtypes  # noqa: F401 (It gives NumPy bf16.)
import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import grapnel
from benchmarks.common import limits, race
from benchmarks.common.race import Rounds, Sample
from benchmarks.common.report import Cell, Table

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


def both_decoders(folder: Path, bits: int, args: argparse.Namespace) -> dict[str, Decoder]:
    ours, theirs = (args.work / f"{folder.name}-{bits}.{kind}" for kind in ("grapnel", "gguf"))
    if not theirs.exists():
        write_gguf(folder, bits, theirs)
    if not ours.exists():
        flags = [f"--weights=int{bits}"]
        if args.samples and bits == 4 and (folder / "tokenizer.json").exists():
            samples = tokens_of(args.samples, folder, SAMPLES, SAMPLE_TOKENS)
            np.savez(args.work / "samples.npz", input_ids=samples)
            flags += [f"--data={args.work}/samples.npz", "--max-error=inf"]
        race.grapnel("quantize", folder, "-o", ours, *flags)
    return {"Grapnel": in_grapnel(ours, args), "llama.cpp": in_llama_cpp(theirs, args)}


def time_tokens(decoder: Decoder, before: int, count: int, runs: int, _: float) -> Sample:
    """The mean time of so many runs of `count` tokens each, after a prompt."""
    random = np.random.default_rng(0)
    decoder.reset()
    if before:
        decoder.logits(random.integers(1000, size=before), False)
    tokens, start = random.integers(1000, size=(runs, count)), time.perf_counter()
    for some in tokens:
        decoder.logits(some, False)
    return Sample(1e3 * (time.perf_counter() - start) / runs)


def streamed_bytes(folder: Path, file: Path) -> int:
    """What a step must read: the file, without an embedding that the head does not share."""
    config = json.loads((folder / "config.json").read_text())
    with safe_open(folder / "model.safetensors", "numpy") as stored:
        weights = sum(math.prod(stored.get_slice(name).get_shape()) for name in stored.keys())  # noqa: SIM118
    unread = 0 if config["tie_word_embeddings"] else config["vocab_size"] * config["hidden_size"]
    return int(file.stat().st_size * (1 - unread / weights))


def log_probabilities(decoder: Decoder, text: Any) -> Any:
    parts = []
    for tokens in text:
        decoder.reset()
        logits = decoder.logits(tokens, True)
        shifted = logits - logits.max(-1, keepdims=True)
        parts.append(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
    return np.concatenate(parts)


def compare(folder: Path, bits: int, args: argparse.Namespace) -> list[Cell]:
    decoders = both_decoders(folder, bits, args)
    cells: list[Cell] = []
    for work in ((0, args.prompt, 1), (SHORT_PROMPT, 1, args.steps)):
        timers: dict[str, race.Timer] = {
            name: partial(time_tokens, decoder, *work) for name, decoder in decoders.items()
        }
        Rounds(timers, 1)  # This packs the weights and makes the plans.
        size = streamed_bytes(folder, decoders["Grapnel"].file)
        timers = {"Memory": limits.reading_timer(size, args.threads), **timers}
        rounds = Rounds(timers, args.rounds)
        cells += rounds.result("Grapnel", ["llama.cpp"])
    cells.append(f"{rounds.speedup('Grapnel', 'Memory'):.0%}")
    cells.append(", ".join(f"{x.file.stat().st_size / 2**20:.0f}" for x in decoders.values()))
    if not args.text or not (folder / "tokenizer.json").exists():
        return [*cells, ""]
    text = tokens_of(args.text, folder, SCORED_PARTS, SCORED_TOKENS)
    exact = log_probabilities(in_grapnel(folder, args, fp16_cache=False), text)
    gaps = (np.exp(exact) * (exact - log_probabilities(x, text)) for x in decoders.values())
    return [*cells, ", ".join(f"{gap.sum(-1).mean():.2g}" for gap in gaps)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="keeps the quantized files for later runs")
    parser.add_argument("folders", type=Path, nargs="+", help="each of a Llama")
    parser.add_argument("--text", type=Path, help="to measure the divergence on")
    parser.add_argument("--samples", type=Path, help="another text, for Grapnel's 4-bit rounding")
    parser.add_argument("--bits", type=int, nargs="+", default=[8, 4])
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--steps", type=int, default=32)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    llama_cpp.llama_backend_init()
    titles = ["Model", "Prompt, ms", "llama.cpp", "Lead", "Token, ms", "llama.cpp", "Lead a token"]
    titles += ["Share of the memory's rate", "MiB of each file", "Divergence of each"]
    with Table(*titles, ratios=("Lead", "Lead a token")) as table:
        for folder in args.folders:
            for bits in args.bits:
                table.add(f"{folder.name}, {bits} bits", *compare(folder, bits, args))


if __name__ == "__main__":
    main()
