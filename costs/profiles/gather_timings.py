"""Gathers the public timings of single ops into the table that the cards are fitted to."""

import argparse
import csv
import itertools
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from language_timings import Row, language_rows

# Each table's name for a card. DeepBench's older cards ran cuDNN 5 or 6, and are left out.
CARDS = {
    "T4": "t4",
    "V100": "v100",
    "Tesla P4": "p4",
    "Tesla P100-PCIE-16GB": "p100",
    "Tesla T4": "t4",
    "Tesla V100-PCIE-32GB": "v100-pcie",
    "NVIDIA A100 80GB PCIe": "a100",
    "NVIDIA A100-PCIE-40GB": "a100-pcie-40gb",
    "NVIDIA A100-SXM4-80GB": "a100-sxm",
    "NVIDIA H100 80GB HBM3": "h100",
    "NVIDIA H200": "h200",
    "NVIDIA L4": "l4",
    "NVIDIA L40S": "l40s",
    "a100": "a100-sxm",
    "a100_sxm": "a100-sxm",
    "a40": "a40",
    "b200_sxm": "b200",
    "h100": "h100",
    "h100_sxm": "h100",
    "h200_sxm": "h200",
    "l40s": "l40s",
}
# More rows of one table and card make a larger profile, and hardly a better one.
MOST_ROWS = 5000
# The fits of layers and experts have no trees, and are settled by fewer still.
MOST_ROWS_OF_LAYERS = 1200


def read(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["device"] in CARDS]


def plain_rows(folder: Path) -> Iterator[Row]:
    for table in ("deepbench_conv", "deepbench_gemm", "neusight_conv", "neusight_gemm"):
        # DeepBench's int8 did not use the T4's tensor cores, as a library does today.
        rows = [row for row in read(folder / f"{table}.csv") if row["precision"] != "int8"]
        yield from (row | {"source": table} for row in rows)
    for table in ("neusight_elementwise", "aiconfigurator_gemm"):
        yield from (row | {"source": table} for row in read(folder / f"{table}.csv"))


def attention_rows(folder: Path) -> Iterator[Row]:
    for phase in ("encoder", "prefill", "decode"):
        table = f"aiconfigurator_attention_{phase}"
        op = "attention" if phase == "encoder" else "causal_attention"
        for row in read(folder / f"{table}.csv"):
            yield row | {"op": op, "precision": "bf16", "source": "aiconfigurator_attention"}


def block_rows(folder: Path) -> Iterator[Row]:
    """A profiler timed these, so they have no harness. Its resolution is a microsecond."""
    for row in read(folder / "vidur_block_ops.csv"):
        common = {"device": row["device"], "precision": "fp16", "source": ""}
        sizes = {"rows": row["tokens"], "cols": row["hidden"]}
        norm = "rms_norm" if row["gated"] == "True" else "ln"
        yield common | sizes | {"op": norm, "time_us": row["input_layernorm_us"]}
        yield common | sizes | {"op": "add", "time_us": row["add_us"]}
        hidden, shards = int(row["hidden"]), int(row["tp"])
        ffn, kv = int(row["ffn"]) // shards, hidden * int(row["kv_heads"]) // int(row["heads"])
        for name, n, k in (
            ("attn_pre_proj", (hidden + 2 * kv) // shards, hidden),
            ("attn_post_proj", hidden, hidden // shards),
            ("mlp_up_proj", ffn * (2 if row["gated"] == "True" else 1), hidden),
            ("mlp_down_proj", hidden, ffn),
        ):
            product = {"op": "matmul", "m": row["tokens"], "n": str(n), "k": str(k), "trans_b": "1"}
            yield common | product | {"time_us": row[f"{name}_us"]}


def rows_to_fit(data: Path, only: list[str], most_rows: int) -> list[Row]:
    folder = data / "gpu_timings"
    tables = {
        "general": itertools.chain(plain_rows(folder), block_rows(folder)),
        "attention": attention_rows(folder),
        "language": language_rows(data),
    }
    groups = defaultdict(list)
    for row in (row for name in only for row in tables[name]):
        card, is_decode = CARDS[row["device"]], row.get("past_len", "0") != "0"
        # Where both timed a card's matmuls, AIConfigurator's have far more shapes.
        is_covered = row["op"] == "matmul" and not row["source"] and card != "a40"
        if float(row["time_us"]) > 0 and not is_covered:
            key = card, row["source"], row["op"], is_decode, row.get("weights")
            groups[key].append(row | {"device": card})
    draw = random.Random(0)
    drawn = []
    for rows in groups.values():
        most = min(most_rows, MOST_ROWS_OF_LAYERS) if "weights" in rows[0] else most_rows
        drawn += draw.sample(rows, min(len(rows), most))
    return drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds gpu_timings and llm")
    parser.add_argument("table", type=Path, help="the CSV file to write")
    parts = ["general", "attention", "language"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--most-rows", type=int, default=MOST_ROWS, help="of each kernel and card")
    args = parser.parse_args()
    rows = rows_to_fit(args.data, args.only, args.most_rows)
    with args.table.open("w", newline="") as file:
        writer = csv.DictWriter(file, sorted({column for row in rows for column in row}))
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
