"""The published training steps, each as the flags that price it."""

import csv
import json
import math
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.llm.configs import Config, Row, config_of, read_table

Floats = NDArray[np.float64]
Rows = NDArray[np.int64]
GIB = 2**30
# The first columns of a price. The parts of its time and memory follow.
TIME, PEAK, FIRST_PEAK, FITS = range(4)
COLUMNS = 14
DEVICES = {
    "a100_40gb": "a100-sxm-40gb",
    "a100_80gb": "a100-sxm",
    "h100": "h100",
    "h100_80gb": "h100",
    "h100_sxm": "h100",
    "h200_sxm": "h200",
    "h100_96gb_500w": str(Path(__file__).parents[1] / "cards/h100-500w.json"),
}
CHECKPOINTS = {"full": "layers"}


@dataclass(frozen=True)
class Run:
    table: str
    framework: str
    model: str
    device: str
    gpus: int
    batch: int
    sequence: int
    micro_batches: int
    shard: str
    time_us: float
    parallel: str = ""
    checkpoint: str = "none"
    precision: str = "bf16"
    runtime: str = "fused"
    overlaps: int = 0
    peak_bytes: float = math.nan
    scales_rows: int = 0
    kv_heads: str = ""  # If they are not the model's own.


def degrees(row: Row, splits_sequence: bool = True, vp: int = 1) -> str:
    given = {key: int(row.get(key) or 1) for key in ("tp", "pp", "cp", "ep")} | {"vp": vp}
    parts = [f"{key}={degree}" for key, degree in given.items() if degree > 1]
    return ",".join(parts + ["sp"] * (splits_sequence and given["tp"] > 1))


def run_of(row: Row, table: str, framework: str, batch: int, **rest: object) -> Run:
    gpus = int(row["gpus"])
    replicas = gpus // math.prod(int(row.get(key) or 1) for key in ("tp", "pp", "cp"))
    checkpoint = row.get("recompute") or "none"
    return Run(
        table,
        framework,
        row["model"],
        DEVICES[row["device"]],
        gpus,
        batch,
        int(row["seq_len"]),
        int(row["global_batch"]) // batch // replicas,
        time_us=float(row["time_us"]),
        checkpoint=CHECKPOINTS.get(checkpoint, checkpoint),
        **rest,  # type: ignore[arg-type]
    )


def mosaic_runs(folder: Path) -> Iterator[Run]:
    for row in read_table(folder / "train_fsdp_mosaic.csv"):
        is_fp8 = "fp8" in row["precision"]
        yield run_of(
            row,
            "mosaic_fp8" if is_fp8 else "mosaic",
            "fsdp",
            int(row["micro_batch"]),
            shard="all" if row["sharding"] == "FULL_SHARD" else "gradients",
            precision="fp8" if is_fp8 else "bf16",
        )


def megatron_runs(folder: Path, models: Mapping[str, Row]) -> Iterator[Run]:
    for row in read_table(folder / "train_3d_megatron.csv"):
        if row["table"] == "calculon_2022":
            parallel = degrees(row, row["sequence_parallel"] == "1", int(row["interleave"]))
            batch = int(row["micro_batch"])
            yield run_of(row, "calculon", "megatron2022", batch, shard="none", parallel=parallel)
            continue
        # Neither the micro-batch nor the interleaving is published. We take a replica's sequences
        # at once, or in a pipeline one at a time, with about eight even stages on each card.
        batch = int(row["global_batch"]) // int(row["dp"]) if row["pp"] == "1" else 1
        layers = int(models[row["model"]]["layers"]) // int(row["pp"])
        counts = [count for count in range(2, layers + 1) if layers % count == 0]
        vp = min(counts, key=lambda count: abs(math.log(count / 8))) if row["pp"] != "1" else 1
        parallel = degrees(row, vp=vp)
        yield run_of(
            row, "megatron", "megatron", batch, shard="optimizer", parallel=parallel, overlaps=1
        )


def nemo_runs(folder: Path) -> Iterator[Run]:
    for row in read_table(folder / "train_nemo.csv"):
        if row["device"] == "h100":
            yield run_of(
                row,
                "nemo",
                "megatron",
                int(row["micro_batch"]),
                shard="all" if int(row["fsdp"] or 0) else "optimizer",
                parallel=degrees(row, vp=int(row["interleave"] or 1)),
                # The release that states no precision has the next one's fp8 rates.
                precision="bf16" if row["precision"] == "bf16" else "fp8",
                overlaps=1,
            )


def torchtitan_runs(folder: Path) -> Iterator[Run]:
    for row in read_table(folder / "train_torchtitan.csv"):
        # At the time, it cut a batch into as many micro-batches as the pipeline has ranks.
        yield run_of(
            row,
            "torchtitan",
            "torchtitan",
            int(row["local_batch"]) // int(row["pp"]),
            shard="all",
            parallel=degrees(row, vp=2 if row["schedule"] == "interleaved" else 1),
            precision=row["precision"].removesuffix("_rowwise"),
            scales_rows=int(row["precision"].endswith("_rowwise")),
            runtime="fused" if row["compiled"] == "1" else "eager",
            overlaps=int(row["async_tp"]),
            peak_bytes=float(row["memory_gib"] or math.nan) * GIB,
        )


def nanotron_runs(folder: Path) -> Iterator[Run]:
    for row in read_table(folder / "train_3d_nanotron.csv"):
        if row["status"] == "ok":
            yield run_of(
                row,
                "nanotron",
                "nanotron",
                int(row["micro_batch"]),
                shard="optimizer" if row["zero"] == "1" else "none",
                parallel=degrees(row),
                peak_bytes=float(row["memory_gb"]) * GIB,
                kv_heads=row["kv_heads"],
            )


def read_models(folder: Path) -> dict[str, Row]:
    return {row["model"]: row for row in read_table(folder / "models.csv")}


def read_runs(folder: Path) -> list[Run]:
    return [
        *mosaic_runs(folder),
        *megatron_runs(folder, read_models(folder)),
        *nemo_runs(folder),
        *torchtitan_runs(folder),
        *nanotron_runs(folder),
    ]


def config_of_run(run: Run, model: Row) -> Config:
    if model["gated"] == "0":
        return {
            "model_type": "gpt2",
            "torch_dtype": "bfloat16",
            "activation_function": "gelu",
            "n_layer": int(model["layers"]),
            "n_embd": int(model["hidden"]),
            "n_head": int(model["heads"]),
            "n_inner": int(model["ffn"]),
            "n_positions": run.sequence,
            "vocab_size": int(model["vocab"]),
            "tie_word_embeddings": model["tied"] != "0",
        }
    config = config_of({**model, "kv_heads": run.kv_heads or model["kv_heads"]})
    # nanotron's listed utilization shows that a pipeline unties the embedding.
    if run.table == "nanotron" and "pp" in run.parallel:
        config["tie_word_embeddings"] = False
    return config


class Pricer:
    """Keeps training_prices running, so that each graph is priced once."""

    def __init__(self, program: Path, runs: Sequence[Run], folder: Path, scratch: Path) -> None:
        models = read_models(folder)
        paths: dict[str, Path] = {}
        rows = []
        for run in runs:
            text = json.dumps(config_of_run(run, models[run.model]))
            if text not in paths:
                paths[text] = scratch / f"{len(paths)}.json"
                paths[text].write_text(text)
            rows.append(asdict(run) | {"config": paths[text]})
        with (scratch / "runs.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        self.process = subprocess.Popen(
            [program, scratch / "runs.csv"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.terms = self.read_line().split()
        self.refusals: dict[int, str] = {}

    def read_line(self) -> str:
        assert self.process.stdout is not None
        if line := self.process.stdout.readline():
            return str(line)
        raise RuntimeError("training_prices has ended")

    def prices(self, rows: Rows, fit: Floats | None = None) -> Floats:
        """By the built-in fits, unless one is given. A run that is refused is all NaN."""
        terms = [] if fit is None else fit.tolist()
        print(*rows.tolist(), "|", *terms, file=self.process.stdin, flush=True)
        prices = np.full((len(rows), COLUMNS), math.nan)
        for row, price in zip(rows, prices, strict=True):
            if (line := self.read_line()).startswith("refused"):
                self.refusals[row] = line.strip()
            else:
                price[:] = line.split()
        return prices

    def close(self) -> None:
        self.process.communicate()
