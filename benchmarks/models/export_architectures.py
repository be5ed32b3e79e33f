"""Writes the models that versus_architectures.py takes, with random weights.

timm gives one model from each of its families, and a hash of the names picks which. The same hash
puts every other model of a kind into the folder `tuning`, and the rest into `checking`. The folder
`unseen` has the families that come next, which the kernels were not tuned on.
It needs PyTorch, torchvision, timm and transformers.
"""

import argparse
import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
import transformers
from torch import nn

TIMM_FAMILIES, UNSEEN_FAMILIES = 40, 20
# Larger models would make the benchmark take hours on two cores.
MOST_PARAMETERS, LARGEST_SIDE = 30_000_000, 288


@dataclass(frozen=True)
class Subject:
    name: str
    build: Callable[[], Any]
    shape: tuple[int, ...]  # Two axes are tokens, unless the model hears sound.
    takes_tokens: bool = False


def by_hash(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())


def small_member(family: str) -> Subject | None:
    for name in by_hash(timm.list_models(module=family))[:6]:
        with torch.device("meta"):
            model = timm.create_model(name)
        size = model.pretrained_cfg["input_size"]
        parameters = sum(p.numel() for p in model.parameters())
        if parameters <= MOST_PARAMETERS and size[-1] <= LARGEST_SIDE and "test" not in name:
            batch = 16 if parameters < MOST_PARAMETERS / 8 else 1
            return Subject(name, partial(timm.create_model, name), (batch, *size))
    return None


def from_timm() -> list[Subject]:
    members = filter(None, map(small_member, by_hash(timm.list_modules())))
    return [
        member for member, _ in zip(members, range(TIMM_FAMILIES + UNSEEN_FAMILIES), strict=False)
    ]


class UNet(nn.Module):  # type: ignore[misc]
    """Each level halves the image, and is joined again to what comes back up."""

    def __init__(self, widths: list[int], norm: Callable[[int], Any], transposed: bool) -> None:
        super().__init__()
        given, width, *deeper = widths

        def block(inputs: int) -> Any:
            layers = [
                (nn.Conv2d(n, width, 3, 1, 1), norm(width), nn.SiLU()) for n in (inputs, width)
            ]
            return nn.Sequential(*layers[0], *layers[1])

        self.first, self.last = block(given), None
        if deeper:
            up = nn.Upsample(scale_factor=2)
            if transposed:
                up = nn.ConvTranspose2d(deeper[0], deeper[0], 2, 2)
            self.inner = nn.Sequential(nn.MaxPool2d(2), UNet(widths[1:], norm, transposed), up)
            self.last = block(width + deeper[0])

    def forward(self, x: Any) -> Any:
        x = self.first(x)
        return x if self.last is None else self.last(torch.cat([x, self.inner(x)], 1))


def vision(name: str, *shape: int, **options: Any) -> Subject:
    return Subject(name, partial(torchvision.models.get_model, name, **options), shape)


def hub(kind: str, head: str, *shape: int, takes_tokens: bool = False, **config: Any) -> Subject:
    def build() -> Any:
        return getattr(transformers, head).from_config(
            transformers.AutoConfig.for_model(kind, **config)
        )

    return Subject(kind, build, shape, takes_tokens)


def other_kinds() -> Iterator[list[Subject]]:
    segmenters = ("fcn_resnet50", "deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large")
    yield [
        *(vision(name, 1, 3, 256, 256, weights_backbone=None) for name in segmenters),
        hub("segformer", "AutoModelForSemanticSegmentation", 1, 3, 256, 256),
    ]
    widths, image = [3, 32, 64, 128, 256], (1, 3, 128, 128)
    yield [
        Subject("unet_group_norm", partial(UNet, widths, partial(nn.GroupNorm, 8), False), image),
        Subject("unet_instance_norm", partial(UNet, widths, nn.InstanceNorm2d, True), image),
    ]
    yield [vision(name, 1, 3, 8, 112, 112) for name in ("r3d_18", "mc3_18", "r2plus1d_18")] + [
        vision("s3d", 1, 3, 16, 224, 224)
    ]
    yield [
        hub(kind, "AutoModel", 1, 32_000, num_hidden_layers=4)
        for kind in ("wav2vec2", "wavlm", "sew", "data2vec-audio")
    ]
    yield [
        hub(kind, "AutoModel", 1, 128, takes_tokens=True, num_hidden_layers=4)
        for kind in ("convbert", "roformer", "squeezebert", "roberta")
    ]
    yield [
        vision("shufflenet_v2_x1_0", 1, 3, 224, 224),
        vision("shufflenet_v2_x0_5", 16, 3, 224, 224),
        vision("resnext50_32x4d", 1, 3, 224, 224),
        vision("regnet_x_800mf", 1, 3, 224, 224),
    ]


def familiar() -> list[Subject]:
    """Those that narrow arithmetic is mostly compared on."""
    names, image = ("resnet50", "mobilenetv2_100"), (1, 3, 224, 224)
    images = [Subject(name, partial(timm.create_model, name), image) for name in names]
    return [*images, hub("distilbert", "AutoModel", 1, 128, takes_tokens=True)]


def transformer_set() -> list[Subject]:
    tokens, image = (1, 128), (1, 3, 224, 224)
    small = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    llama = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    llama |= {"num_attention_heads": 9, "num_key_value_heads": 3}
    names = ("vit_base_patch16_224", "swin_tiny_patch4_window7_224", "convnext_tiny")
    return [
        hub("bert", "AutoModel", *tokens, takes_tokens=True),
        replace(hub("bert", "AutoModel", *tokens, takes_tokens=True, **small), name="minilm"),
        hub("gpt2", "AutoModel", *tokens, takes_tokens=True, n_layer=6, use_cache=False),
        hub("llama", "AutoModel", *tokens, takes_tokens=True, use_cache=False, **llama),
        *(Subject(name, partial(timm.create_model, name), image) for name in names),
    ]


class FirstResult(nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        # Without a mask, a decoder looks for packed sequences with an op that does not export.
        is_decoder = getattr(getattr(self.model, "config", None), "model_type", "") in (
            "gpt2",
            "llama",
        )
        result = self.model(x, attention_mask=torch.ones_like(x)) if is_decoder else self.model(x)
        return next(iter(result.values())) if isinstance(result, dict) else result


def export(subject: Subject, path: Path, opens_batch: bool) -> None:
    torch.manual_seed(0)
    model = FirstResult(subject.build()).eval()
    x = torch.randint(1000, subject.shape) if subject.takes_tokens else torch.randn(subject.shape)
    # Fresh models have constant scales and biases, which a runner could fold away or share.
    for parameter in model.parameters():
        if parameter.min() == parameter.max():
            parameter.add_(torch.rand_like(parameter) / 4)
    # Batch norms take their statistics from one batch, so that activations keep a usual size.
    norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(torch.cat([x[:1], torch.randn_like(x[:1])]))
    for norm in norms:
        norm.eval().running_var.add_(0.1)
    torch.onnx.export(
        model,
        (x,),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamo=False,
        opset_version=17,
        dynamic_axes={"x": {0: "batch"}} if opens_batch else None,
    )
    np.savez(path.with_suffix(".npz"), x=x.numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--sets", nargs="+", default=["familiar", "transformers", "tuning", "checking", "unseen"]
    )
    parser.add_argument("--open-batch", action="store_true", help="leave the batch a named size")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    members = from_timm()
    drawn = [("unseen", subject) for subject in members[TIMM_FAMILIES:]]
    drawn += [("familiar", subject) for subject in familiar()]
    drawn += [("transformers", subject) for subject in transformer_set()]
    for kind in (*other_kinds(), members[:TIMM_FAMILIES]):
        subjects = {subject.name: subject for subject in kind}
        drawn += zip(cycle(("tuning", "checking")), (subjects[x] for x in by_hash(subjects)))
    for folder, subject in drawn:
        path = args.folder / folder / f"{subject.name}.onnx"
        if folder not in args.sets or path.with_suffix(".npz").exists():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            export(subject, path, args.open_batch)
        except RuntimeError as error:
            print(f"PyTorch cannot export {subject.name}: {error}"[:200], file=sys.stderr)


if __name__ == "__main__":
    main()
