"""Writes the models of versus_whole.py. It needs PyTorch, torchvision, transformers and onnxscript.

Each is NAME.onnx, with its inputs in NAME.npz. That also has PyTorch's results, as y0, y1, ...
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers

from benchmarks.common.onnx_models import download


class Recurrent(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(128, 256, 2, bidirectional=True, batch_first=True)
        self.gru = torch.nn.GRU(512, 256, batch_first=True)
        self.head = torch.nn.Linear(256, 32)

    def forward(self, x: torch.Tensor) -> Any:
        return (self.head(self.gru(self.lstm(x)[0])[0]),)


class SsdLite(torch.nn.Module):  # type: ignore[misc]
    """Its weights are random, so its batch norms are first fitted to random images."""

    def __init__(self) -> None:
        super().__init__()
        self.model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
            weights=None, weights_backbone=None, score_thresh=0.02
        )
        for module in self.model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        self.model.head(list(self.model.backbone(torch.randn(4, 3, 320, 320)).values()))

    def forward(self, x: torch.Tensor) -> Any:
        found = self.model([x])[0]
        return found["boxes"], found["scores"], found["labels"]


class Detr(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def forward(self, x: torch.Tensor) -> Any:
        found = self.model(x)
        return found.logits, found.pred_boxes


class WhisperDecoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
        self.decoder, self.head = model.model.decoder, model.proj_out

    def forward(self, ids: torch.Tensor, enc: torch.Tensor) -> Any:
        return (self.head(self.decoder(ids, encoder_hidden_states=enc, use_cache=False)[0]),)


def export(path: Path, module: torch.nn.Module, feeds: dict[str, Any], **options: Any) -> None:
    arguments = tuple(feeds.values())
    with torch.no_grad():
        results = {f"y{i}": y for i, y in enumerate(module.eval()(*arguments))}
    torch.onnx.export(
        module, arguments, path, input_names=list(feeds), output_names=list(results), **options
    )
    np.savez(path.with_suffix(".npz"), **{k: x.numpy() for k, x in (feeds | results).items()})


def fetch_speech_models(folder: Path) -> None:
    random = np.random.default_rng(0)
    tokens = random.integers(1, 100, (1, 50))
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.move(download("rhasspy/piper-voices", voice, folder), folder / "piper.onnx")
    # With no noise, two runtimes can be compared.
    scales = np.array([0, 1, 0], np.float32)
    np.savez(folder / "piper.npz", input=tokens, input_lengths=[50], scales=scales)
    kokoro = download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", folder)
    shutil.move(kokoro, folder / "kokoro.onnx")
    style = random.normal(0, 0.1, (1, 256)).astype(np.float32)
    np.savez(folder / "kokoro.npz", input_ids=tokens[:, :20], style=style, speed=np.ones(1, "f4"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    traced = {"dynamo": False, "opset_version": 17}
    sizes = {"x": {0: "batch", 1: "time"}}
    series = {"x": torch.randn(1, 100, 128)}
    export(folder / "rnn.onnx", Recurrent(), series, dynamic_axes=sizes, **traced)
    export(folder / "ssd.onnx", SsdLite(), {"x": torch.rand(3, 320, 320)}, **traced)
    export(folder / "detr.onnx", Detr(), {"x": torch.randn(1, 3, 320, 320)}, **traced)
    text = {"ids": torch.randint(0, 5000, (1, 16)), "enc": torch.randn(1, 1500, 384)}
    export(folder / "whisper.onnx", WhisperDecoder(), text, dynamo=True, external_data=False)
    fetch_speech_models(folder)


if __name__ == "__main__":
    main()
