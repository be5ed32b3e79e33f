"""Fits public GPU timings in five folds, and prices the rows that each fold leaves out."""

import csv
import random
from collections.abc import Sequence
from pathlib import Path

from benchmarks.common.conv_shapes import ConvShape
from benchmarks.common.predictions import Prediction
from benchmarks.common.race import GRAPNEL
from benchmarks.common.text_graph import report

Row = dict[str, str]
FOLDS = 5
# The file, the card and the precision.
SETS = {
    "DeepBench V100 fp32 convolutions": ("deepbench_conv.csv", "V100", "fp32"),
    "NeuSight A100 convolutions": ("neusight_conv.csv", "NVIDIA A100 80GB PCIe", "fp32"),
    "H100 bf16 matmul": ("aiconfigurator_gemm.csv", "NVIDIA H100 80GB HBM3", "bf16"),
}
# The card, and the op of each table of attention kernels.
ATTENTION_CARD = "h100_sxm"
ATTENTION_OPS = {
    "encoder": "attention",
    "prefill": "causal_attention",
    "decode": "causal_attention",
}
MEASURED_COLUMNS = ("time_us", "tflops", "fwd_algo", "algo_family")


def shape_of(row: Row) -> tuple[str, ...]:
    """A batch, and a convolution's direction, do not make it another shape."""
    if "q_len" in row:
        return tuple(row[key] for key in ("q_len", "past_len", "heads", "kv_heads", "head_dim"))
    return tuple(row[key] for key in (ConvShape._fields[1:] if "stride_h" in row else "bmnk"))


def save(rows: Sequence[Row], path: Path, without: Sequence[str] = ()) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(
            file, [key for key in rows[0] if key not in without], extrasaction="ignore"
        )
        writer.writeheader()
        writer.writerows(rows)
    return path


def as_timed(node: dict[str, float]) -> dict[str, float]:
    """A row's time includes its benchmark's overhead, which a price leaves out."""
    return {key: node[key] + node["harness_us"] for key in ("time_us", "low_us", "high_us")}


def cross_validate(rows: Sequence[Row], scratch: Path) -> list[Prediction]:
    shapes = sorted(set(map(shape_of, rows)))
    random.Random(0).shuffle(shapes)
    predictions, profile = [], scratch / "card.json"
    for fold in range(FOLDS):
        left_out = set(shapes[fold::FOLDS])
        fitted = save([row for row in rows if shape_of(row) not in left_out], scratch / "fit.csv")
        report([GRAPNEL, "calibrate", "--timings", fitted, "-o", profile])
        asked = [row for row in rows if shape_of(row) in left_out]
        cost = report(
            [
                GRAPNEL,
                "cost",
                save(asked, scratch / "ask.csv", MEASURED_COLUMNS),
                "--device",
                profile,
            ]
        )
        predictions += [
            Prediction.of(as_timed(node), [float(row["time_us"])])
            for node, row in zip(cost["nodes"], asked, strict=True)
        ]
    return predictions


def held_out(folder: Path, scratch: Path) -> dict[str, list[Prediction]]:
    results = {}
    for title, (name, card, precision) in SETS.items():
        with (folder / name).open(newline="") as file:
            rows = [
                row
                for row in csv.DictReader(file)
                if (row["device"], row["precision"]) == (card, precision)
            ]
        results[title] = cross_validate(rows, scratch)
    for phase, op in ATTENTION_OPS.items():
        extra = {"op": op, "precision": "bf16", "source": "AIConfigurator"}
        with (folder / f"aiconfigurator_attention_{phase}.csv").open(newline="") as file:
            rows = [row | extra for row in csv.DictReader(file) if row["device"] == ATTENTION_CARD]
        results[f"H100 attention, {phase}"] = cross_validate(rows, scratch)
    return results
