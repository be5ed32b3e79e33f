"""Published times of whole models on named cards, as the options that price them."""

import csv
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.prices.accuracy_tensorrt import MERGED, same_model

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
TENSORRT_TABLES = {
    "paddleclas": "PaddleClas",
    "super-gradients": "SuperGradients",
    "mmdeploy": "MMDeploy",
}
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


def file_of(model: str, size: int) -> str:
    return f"{model}.{size}.onnx"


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
    is_set_aside: bool = False  # It is from one of the tables named *_sealed.csv.

    @property
    def file(self) -> str:
        return file_of(self.model, self.size)

    @property
    def key(self) -> tuple[str, bool]:
        """Runs in one runtime share a fit, with or without tensor cores."""
        return self.runtime, self.precision != "fp32"

    @property
    def is_sealed(self) -> bool:
        """Nobody looked at these errors while the runtimes' rules were written. Keep it so."""
        if self.is_set_aside:
            return True
        if self.table == "timm":
            return zlib.crc32(self.family.encode()) % 3 == 0
        return self.model == "gpt2_large"

    @property
    def is_fitted(self) -> bool:
        return not self.trains and not self.is_sealed


def read(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def neusight_runs(table: Path) -> Iterator[Run]:
    for row in read(table):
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


def fastertransformer_runs(table: Path) -> Iterator[Run]:
    for row in read(table):
        is_vit = (row["model"], row["runtime"]) == ("vit-b16-384", "ft_cpp")
        if is_vit or row["runtime"] == "ft_op_in_pytorch":
            yield Run(
                "FasterTransformer",
                "vit" if is_vit else "bert-base",
                "vit_base_patch16_384" if is_vit else row["model"],
                384 if is_vit else int(row["seq_len"]),
                int(row["batch"]),
                NVIDIA_CARDS[row["device"]],
                "fused",
                row["precision"],
                float(row["time_us"]),
            )


def nvidia_runs(table: Path) -> Iterator[Run]:
    for row in read(table):
        if row["model"] not in NVIDIA_MODELS:
            continue
        model, size = NVIDIA_MODELS[row["model"]]
        is_eager = row["runtime"] == "pytorch"
        yield Run(
            "NVIDIA's examples",
            family_of(model),
            model,
            size,
            int(row["batch"]),
            NVIDIA_CARDS[row["device"].split()[0]],
            "eager" if is_eager else "fused",
            "fp16" if row["precision"] == "amp" else row["precision"],
            float(row["time_us"]),
        )


def tensorrt_runs(table: Path) -> Iterator[Run]:
    for row in read(table):
        if model := same_model(row["model"]):
            yield Run(
                TENSORRT_TABLES[row["table"]],
                family_of(model.split(".")[-1].replace("res2net", "resnet")),
                model,
                int(row["size"].split("x")[0]),
                int(row["batch"]),
                row["device"],
                "fused",
                row["precision"],
                float(row["time_us"]),
            )


def family_of(timm_name: str) -> str:
    """Variants count as their family: `tf_efficientnetv2_s` is an efficientnet."""
    for kin in ("resne", "efficientnet", "mobilenet", "convnext", "regnet", "nfnet", "swin"):
        if kin in timm_name:
            return kin
    stem = re.sub(r"v?\d.*|_.*", "", timm_name)
    return "vit" if stem in ("deit", "beit", "flexivit") else stem


def timm_runs(table: Path, exported: Collection[tuple[str, str]] = ()) -> Iterator[Run]:
    """Of each kind of model, one that a hash of its name picks, whatever its times are. Those
    that are `exported` for another table come too."""
    rows = [row for row in read(table) if (row["mode"], row["layout"]) == ("infer", "nchw")]
    kinds = defaultdict(set)
    for row in rows:
        kinds[re.split("[^a-z]", row["model"])[0]].add((row["model"], row["img_size"]))
    chosen = {
        min(models, key=lambda model: zlib.crc32(" ".join(model).encode()))
        for models in kinds.values()
        if len(models) >= LEAST_MODELS
    }.union(exported)
    for row in rows:
        if (row["model"], row["img_size"]) in chosen:
            yield Run(
                "timm",
                family_of(row["model"]),
                # These tables list fewer parameters for a MobileOne or a LeViT than older ones do.
                (MERGED if row["torch"] == "pt291" else "") + row["model"],
                int(row["img_size"]),
                int(row["batch"]),
                row["device"],
                "eager" if row["runtime"] == "eager" else "compiled",
                "fp16",
                float(row["time_us"]),
            )


def published_runs(folder: Path) -> list[Run]:
    runs = list(tensorrt_runs(folder / "tensorrt_models.csv"))
    exported = {(run.model, str(run.size)) for run in runs}
    runs += neusight_runs(folder / "neusight_models.csv")
    runs += fastertransformer_runs(folder / "fastertransformer_models.csv")
    runs += nvidia_runs(folder / "nvidia_examples_models.csv")
    runs += timm_runs(folder / "timm_gpu.csv", exported)
    set_aside = (
        *fastertransformer_runs(folder / "fastertransformer_models_sealed.csv"),
        *nvidia_runs(folder / "nvidia_examples_models_sealed.csv"),
        *timm_runs(folder / "timm_gpu_sealed.csv"),
    )
    return runs + [replace(run, is_set_aside=True) for run in set_aside]
