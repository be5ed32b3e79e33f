"""Writes the models and samples that versus_quantized.py takes.

It needs PyTorch, timm, transformers, scikit-image and scikit-learn.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import sklearn.datasets
import timm
import torch
import transformers

TRAINED = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}
SAMPLES = 96


def crops_of_photographs() -> Any:
    """Seeded squares of 224 pixels, from half the side of a photograph up to all of it."""
    names = ("astronaut", "chelsea", "coffee", "rocket")
    photographs = [getattr(skimage.data, name)() for name in names]
    photographs += sklearn.datasets.load_sample_images().images
    random, crops = np.random.default_rng(0), []
    for i in range(SAMPLES):
        image = torch.tensor(np.array(photographs[i % len(photographs)])).permute(2, 0, 1) / 255
        side = int(min(image.shape[1:]) * random.uniform(0.5, 1))
        top, left = (random.integers(0, size - side + 1) for size in image.shape[1:])
        crop = image[None, :, top : top + side, left : left + side]
        crops.append(torch.nn.functional.interpolate(crop, 224, mode="bilinear", antialias=True))
    return torch.cat(crops)[random.permutation(SAMPLES)]


def sentences(tokenizer: Any) -> dict[str, Any]:
    """Stretches of the descriptions of scikit-learn's data sets."""
    loaders = ("iris", "wine", "digits", "breast_cancer", "diabetes")
    words = " ".join(getattr(sklearn.datasets, f"load_{x}")().DESCR for x in loaders).split()
    starts = np.random.default_rng(0).integers(0, len(words) - 100, SAMPLES)
    texts = [" ".join(words[start : start + 100]) for start in starts]
    tokens = tokenizer(
        texts, max_length=128, truncation=True, padding="max_length", return_tensors="pt"
    )
    return {name: tokens[name] for name in ("input_ids", "attention_mask")}


def subject(name: str) -> tuple[Any, dict[str, Any]]:
    if name == "distilbert":
        source = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        model = transformers.AutoModelForSequenceClassification.from_pretrained(source)
        return model, sentences(transformers.AutoTokenizer.from_pretrained(source))
    images = crops_of_photographs()
    if name == "vit":
        model = transformers.AutoModelForImageClassification.from_pretrained(
            "google/vit-base-patch16-224"
        )
        return model, {"pixel_values": 2 * images - 1}
    model = timm.create_model(TRAINED.get(name, name), pretrained=name in TRAINED or "." in name)
    mean, deviation = (
        torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    images = (images - mean) / deviation
    if name not in TRAINED and "." not in name:
        # Random weights need statistics that suit them.
        for layer in model.modules():
            layer.momentum = 1.0
        model.train()(images[:16])
    return model, {"x": images}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "names", nargs="*", default=[*TRAINED, "mobilenetv3_large_100", "vit", "distilbert"]
    )
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    for name in args.names:
        torch.manual_seed(0)
        model, samples = subject(name)
        example = tuple(array[:1] for array in samples.values())
        path = args.folder / f"{name}.onnx"
        torch.onnx.export(
            model.eval(),
            example,
            path,
            input_names=list(samples),
            output_names=["scores"],
            dynamo=False,
            opset_version=17,
        )
        np.savez(path.with_suffix(".npz"), **{key: x.numpy() for key, x in samples.items()})


if __name__ == "__main__":
    main()
