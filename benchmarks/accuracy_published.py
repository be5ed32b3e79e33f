"""Published times of whole models on named cards, as the options that price them."""

import csv
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

Row = dict[str, str]

# Each publisher's name for a card.
NEUSIGHT_CARDS = {
    "NVIDIA_A100-PCIE-40GB": "a100-pcie-40gb",
    "NVIDIA_A100_80GB_PCIe": "a100",
    "NVIDIA_H100_80GB_HBM3": "h100",
    "NVIDIA_L4": "l4",
    "Tesla_P100-PCIE-16GB": "p100",
    "Tesla_P4": "p4",
    "Tesla_T4": "t4",
    "Tesla_V100-PCIE-32GB": "v100-pcie",
}
NVIDIA_CARDS = {"A100": "a100-sxm", "A10": "a10", "A30": "a30", "T4": "t4", "V100": "v100"}
# The networks of NVIDIA's examples that timm also has, with the side of their images.
NVIDIA_MODELS = {
    "resnet50v1.5": ("resnet50", 224),
    "resnext101-32x4d": ("resnext101_32x4d", 224),
    "se-resnext101-32x4d": ("seresnext101_32x4d", 224),
    "efficientnet-b0": ("efficientnet_b0", 224),
    "efficientnet-b4": ("efficientnet_b4", 380),
}
# timm has too many families to export them all. This takes those with at least so many models.
LEAST_MODELS = 4


@dataclass(frozen=True)
class Run:
    table: str
    family: str  # Runs of one family are held out together.
    model: str
    size: int  # The side of an image, or the length of a sequence.
    batch: int
    card: str
    runtime: str
    precision: str
    time_us: float
    rival_us: float | None = None
    trains: bool = False  # Training steps are only scored, and take no part in a fit.

    @property
    def file(self) -> str:
        return f"{self.model}.{self.size}.onnx"

    @property
    def key(self) -> tuple[str, bool]:
        """Runs in one runtime share a fit, with or without tensor cores."""
        return self.runtime, self.precision != "fp32"

    @property
    def is_sealed(self) -> bool:
        """Nobody looked at these errors while the runtimes' rules were written. Keep it so."""
        if self.table == "timm":
            return zlib.crc32(self.family.encode()) % 3 == 0
        return self.model == "gpt2_large"


def read(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def neusight_runs(folder: Path) -> Iterator[Run]:
    for row in read(folder / "neusight_models.csv"):
        trains = row["mode"] == "train"
        if row["option"] in ("", "fusion"):
            yield Run(
                "NeuSight's training" if trains else "NeuSight",
                row["model"],
                row["model"],
                int(row["seq_len"]),
                int(row["batch"]),
                NEUSIGHT_CARDS[row["device"]],
                "compiled" if row["option"] == "fusion" else "eager",
                "fp32",
                float(row["time_us"]),
                float(row["neusight_predicted_us"]),
                trains,
            )


def fastertransformer_runs(folder: Path) -> Iterator[Run]:
    for row in read(folder / "fastertransformer_models.csv"):
        if row["runtime"] == "ft_op_in_pytorch":
            yield Run(
                "FasterTransformer",
                "bert-base",
                row["model"],
                int(row["seq_len"]),
                int(row["batch"]),
                NVIDIA_CARDS[row["device"]],
                "fused",
                row["precision"],
                float(row["time_us"]),
            )


def nvidia_runs(folder: Path) -> Iterator[Run]:
    for row in read(folder / "nvidia_examples_models.csv"):
        if row["model"] not in NVIDIA_MODELS:
            continue
        model, size = NVIDIA_MODELS[row["model"]]
        is_eager = row["runtime"] == "pytorch"
        yield Run(
            "NVIDIA's examples" if is_eager else "TensorRT",
            family_of(model),
            model,
            size,
            int(row["batch"]),
            NVIDIA_CARDS[row["device"].split()[0]],
            "eager" if is_eager else "fused",
            "fp16" if row["precision"] == "amp" else row["precision"],
            float(row["time_us"]),
        )


def family_of(timm_name: str) -> str:
    """Variants count as their family: `tf_efficientnetv2_s` is an efficientnet."""
    for kin in ("resne", "efficientnet", "mobilenet", "convnext", "regnet", "nfnet", "swin"):
        if kin in timm_name:
            return kin
    stem = re.sub(r"v?\d.*|_.*", "", timm_name)
    return "vit" if stem in ("deit", "beit", "flexivit") else stem


def timm_runs(folder: Path) -> Iterator[Run]:
    """Of each kind of model, one that a hash of its name picks, whatever its times are."""
    rows = [
        row
        for row in read(folder / "timm_gpu.csv")
        if (row["mode"], row["layout"]) == ("infer", "nchw")
    ]
    kinds = defaultdict(set)
    for row in rows:
        kinds[re.split("[^a-z]", row["model"])[0]].add((row["model"], row["img_size"]))
    chosen = {
        min(models, key=lambda model: zlib.crc32(" ".join(model).encode()))
        for models in kinds.values()
        if len(models) >= LEAST_MODELS
    }
    for row in rows:
        if (row["model"], row["img_size"]) in chosen:
            yield Run(
                "timm",
                family_of(row["model"]),
                row["model"],
                int(row["img_size"]),
                int(row["batch"]),
                row["device"],
                "eager" if row["runtime"] == "eager" else "compiled",
                "fp16",
                float(row["time_us"]),
            )


def published_runs(folder: Path) -> list[Run]:
    tables = (neusight_runs, fastertransformer_runs, nvidia_runs, timm_runs)
    return [run for table in tables for run in table(folder)]
