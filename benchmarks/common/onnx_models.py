"""Public ONNX models: those in a folder, ONNX's nine light ones, and two from Hugging Face."""

import json
import urllib.request
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Arrays = dict[str, NDArray[np.generic]]
SEQUENCE_LENGTH = 48


def download(repository: str, file: str, cache: Path) -> Path:
    path = cache / repository.replace("/", "--") / file
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        url = f"https://huggingface.co/{repository}/resolve/main/{file}"
        urllib.request.urlretrieve(url, path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def read_safetensors(path: Path) -> Arrays:
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], "<f4").reshape(
            entry["shape"]
        )
        for name, entry in json.loads(data[8:start]).items()
        if entry.get("dtype") == "F32"
    }


def resnet18(weights: Arrays) -> onnx.ModelProto:
    """The publisher ships weights alone. This spells them as PyTorch's exporter does, unfolded."""
    nodes: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name, None, None, None, **attributes))
        return name

    def normalized(x: str, conv: str, norm: str, stride: int) -> str:
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        y = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", y, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", normalized("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{i}" for stage in range(1, 5) for i in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = add("Relu", normalized(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = normalized(y, f"{block}.conv2", f"{block}.bn2", 1)
        if stride == 2:
            x = normalized(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = add("Relu", add("Add", y, x))
    x = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def light_models() -> dict[str, Path]:
    folder = Path(onnx.__file__).parent / "backend/test/data/light"
    return {path.stem: path for path in sorted(folder.glob("*.onnx"))}


def models_in(folder: Path) -> dict[str, Path]:
    return {
        path.parent.name if path.stem == "model" else path.stem: path
        for path in sorted(folder.rglob("*.onnx"))
    }


def hub_models(cache: Path) -> dict[str, Path]:
    weights = download("timm/resnet18.a1_in1k", "model.safetensors", cache)
    onnx.save(resnet18(read_safetensors(weights)), weights.with_suffix(".onnx"))
    return {
        "resnet18.a1_in1k": weights.with_suffix(".onnx"),
        "all-MiniLM-L6-v2": download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", cache),
    }


def random_feeds(model: onnx.ModelProto, batch: int = 1) -> Arrays:
    random, feeds = np.random.default_rng(0), {}
    constants = {tensor.name for tensor in model.graph.initializer}
    for info in (info for info in model.graph.input if info.name not in constants):
        tensor = info.type.tensor_type
        sizes = [
            dim.dim_value or (SEQUENCE_LENGTH if axis else batch)
            for axis, dim in enumerate(tensor.shape.dim)
        ]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        highest = 30000 if info.name == "input_ids" else 2
        values = (
            random.normal(size=sizes) if dtype.kind == "f" else random.integers(0, highest, sizes)
        )
        feeds[info.name] = values.astype(dtype)
    return feeds
