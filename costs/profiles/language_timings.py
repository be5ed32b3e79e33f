"""The public timings of linear layers, experts and collectives, as rows that `fit_cards` reads."""

import csv
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Row = dict[str, str]
Counts = NDArray[np.float64]
FORMATS = {"bfloat16": "wide", "fp8": "fp8", "fp8_block": "fp8_block", "nvfp4": "fp4"}


def rows_of(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def layer_rows(data: Path) -> Iterator[Row]:
    """These are graphs of several layers with cold weights, so they have no harness."""
    for row in rows_of(data / "gpu_timings/aiconfigurator_gemm.csv"):
        # The L40S's cache holds the smaller weights from one replay to the next.
        if row["device"] != "NVIDIA L40S" or int(row["n"]) * int(row["k"]) > 16e6:
            yield row | {"op": "layer", "weights": "wide"}
    for row in rows_of(data / "llm/aiconfigurator_gemm_fp8.csv"):
        # Plain fp8 takes 8 us more than any other format at the smallest sizes, which is what two
        # more kernels would take to find the input's scale.
        cast = "measured_scale" if row["dtype"] == "fp8" else "known_scale"
        yield row | {"op": "layer", "weights": FORMATS[row["dtype"]], "cast": cast}


def settle_remainder(counts: Counts, picks: int, tokens: int, fills_busiest: bool) -> None:
    """Makes rounded counts add up to the picks, as the benchmark does.

    It goes through equal experts in order. So a single token's picks all fall on one card, which
    the timings confirm: they do not drop as the experts are spread over more cards.
    """
    while (missing := int(picks - counts.sum())) != 0:
        busiest = np.argsort(-counts, kind="stable")
        if missing > 0:
            order = busiest if fills_busiest else busiest[::-1]
            counts[order[counts[order] < tokens][:missing]] += 1
        else:
            for expert in busiest[missing:]:
                counts[expert if counts[expert] > 0 else counts.argmax()] -= 1


@functools.cache
def skewed_draws(tokens: int, experts: int, top_k: int, exponent: float, is_old: bool) -> Counts:
    """The benchmark shares out the picks in proportion to weights from a bounded power law."""
    draws, picks = 31, tokens * top_k
    least, most = (1, 0.8 * tokens) if picks > experts else (0.01, 2)
    power = 1 - exponent
    uniform = np.random.default_rng(0).random((draws, experts))
    weights = (least**power + uniform * (most**power - least**power)) ** (1 / power)
    shares = weights / weights.sum(axis=1, keepdims=True)
    counts: Counts = np.round(shares * picks).clip(max=tokens)
    for draw in counts:
        settle_remainder(draw, picks, tokens, fills_busiest=is_old)
    return counts


def typical_tokens(counts: Counts, cards: int) -> str:
    """What each expert of the busiest card gets in a median draw.

    The benchmark's own draws are not recorded, so part of any fit's error is their scatter.
    """
    by_card = counts.reshape(len(counts), cards, -1)
    busiest = by_card[np.arange(len(counts)), by_card.sum(axis=2).argmax(axis=1)]
    work = np.ceil(busiest / 128).sum(axis=1)
    return " ".join(str(int(count)) for count in busiest[np.argsort(work)[len(counts) // 2]])


def balanced_tokens(tokens: int, experts: int, top_k: int, cards: int) -> str:
    held = experts // cards
    each, rest = divmod(max(tokens * top_k // cards, 1), held)
    return " ".join(str(each + (expert < rest)) for expert in range(held))


def expert_rows(data: Path) -> Iterator[Row]:
    sizes = ("tokens", "experts", "top_k", "moe_ep")
    for row in rows_of(data / "llm/aiconfigurator_moe.csv"):
        # Under the routing that they list, these would have read memory faster than it can be.
        if row["kernel"] == "flow_min_latency":
            continue
        tokens, experts, top_k, cards = (int(row[name]) for name in sizes)
        if row["routing"] == "balanced":
            counts = balanced_tokens(tokens, experts, top_k, cards)
        else:
            exponent = float(row["routing"].removeprefix("power_law_"))
            draws = skewed_draws(tokens, experts, top_k, exponent, is_old=row["version"] == "1.0.0")
            counts = typical_tokens(draws, cards)
        yield row | {"op": "experts", "weights": FORMATS[row["dtype"]], "expert_tokens": counts}


def collective_rows(data: Path) -> Iterator[Row]:
    for row in rows_of(data / "gpu_timings/aiconfigurator_nccl.csv"):
        # Beyond a pair, the L40S's host carries under 2 GB/s, which says nothing of other hosts.
        if row["device"] != "l40s" or row["gpus"] == "2":
            yield row | {"op": row["op"].replace("alltoall", "all_to_all")}
    for row in rows_of(data / "llm/aiconfigurator_custom_allreduce.csv"):
        # Eager rows time the host, and those of SGLang 0.5.6 repeat TensorRT-LLM's.
        if not row["kernel"].endswith("_eager") and not row["version"].startswith("0.5.6"):
            size = str(2 * int(row["elements"]))
            yield row | {"op": "all_reduce", "bytes": size, "in_server": "1"}
    # The A100 cluster's network is far below its cards' ports, so only the H100's is taken. The
    # all-reduces here include waiting for the slowest rank, and NCCL's own cover them.
    systems = {"a100_dgx": "a100", "h100_dgx": "h100"}
    for row in rows_of(data / "llm/vidur_collectives.csv")[::8]:
        crosses = row["gpus_per_node"] == "1"
        if row["op"] == "send_recv" and row["system"] in (["h100_dgx"] if crosses else systems):
            stride = "8" if crosses else "1"
            yield row | {"op": "send", "device": systems[row["system"]], "stride": stride}


def language_rows(data: Path) -> Iterator[Row]:
    for row in (*layer_rows(data), *expert_rows(data), *collective_rows(data)):
        yield row | {"precision": "bf16", "source": ""}
