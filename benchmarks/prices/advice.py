"""Follows each kind of advice on the CPU, and compares the time that it saves with what it said.

The models here each have one fault. Advice that is an edit is followed by writing the model again
with that edit. Further ONNX files may be named, and get the advice that flags or `quantize` follow.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.common.race import GRAPNEL, Rounds, command_timer, grapnel
from benchmarks.common.report import print_header, print_row

Advice = dict[str, Any]
Shape = list[int | str]


class Writer:
    """A model with one input, "x"."""

    def __init__(self, shape: Shape) -> None:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        self.model = helper.make_model(
            helper.make_graph([], "case", [x], []), opset_imports=[helper.make_opsetid("", 17)]
        )
        self.random = np.random.default_rng(0)

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}_{len(self.model.graph.node)}"
        self.model.graph.node.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def constant(self, value: Any) -> str:
        name = f"w{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weights(self, *sizes: int, fan_in: int, dtype: type = np.float32) -> str:
        return self.constant(self.random.normal(0, fan_in**-0.5, sizes).astype(dtype))

    def linear(self, x: str, inputs: int, outputs: int, dtype: type = np.float32) -> str:
        return self.node("MatMul", x, self.weights(inputs, outputs, fan_in=inputs, dtype=dtype))

    def conv(self, x: str, inputs: int, outputs: int, pad: int = 1) -> str:
        filters = self.weights(outputs, inputs, 3, 3, fan_in=9 * inputs)
        return self.node("Conv", x, filters, self.weights(outputs, fan_in=100), pads=[pad] * 4)

    def finish(self, *outputs: str) -> onnx.ModelProto:
        for name in outputs:
            self.model.graph.output.append(
                helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
            )
        return self.model


def perceptron(rows: int | str, width: int, activation: str = "Relu") -> onnx.ModelProto:
    writer, x = Writer([rows, width]), "x"
    for _ in range(4):
        x = writer.node(activation, writer.linear(x, width, width))
    return writer.finish(x)


def convolutions(width: int, padding: str | None = None) -> onnx.ModelProto:
    writer = Writer([1, 16, 56, 56])
    x = writer.node("Relu", writer.conv("x", 16, width))
    for _ in range(4):
        if padding:
            x = writer.node("Pad", x, writer.constant([0, 0, 1, 1] * 2), mode=padding)
        x = writer.node("Relu", writer.conv(x, width, width, pad=0 if padding else 1))
    return writer.finish(writer.conv(x, width, 16))


def with_last_layer_in(dtype: type) -> onnx.ModelProto:
    writer = Writer([128, 512])
    x = writer.node("Relu", writer.linear("x", 512, 512))
    x = writer.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    x = writer.linear(x, 512, 64, dtype)
    return writer.finish(writer.node("Cast", x, to=TensorProto.FLOAT))


def attention_with_its_weights() -> onnx.ModelProto:
    writer = Writer([1, 8, 1024, 32])
    queries, keys, values = (writer.linear("x", 32, 32) for _ in range(3))
    scores = writer.node("MatMul", queries, writer.node("Transpose", keys, perm=[0, 1, 3, 2]))
    weights = writer.node("Softmax", writer.node("Mul", scores, writer.constant(np.float32(0.18))))
    return writer.finish(writer.node("MatMul", weights, values), weights)


@dataclass(frozen=True)
class Case:
    title: str
    model: onnx.ModelProto | Path
    kinds: tuple[str, ...]
    edited: Callable[[Advice], onnx.ModelProto] | None = None


def cases(files: list[Path]) -> Iterator[Case]:
    yield Case("matmuls", perceptron(256, 1024), ("precision", "quantize"))
    yield Case("convolutions", convolutions(128), ("precision", "quantize"))
    yield Case("matmuls of one row", perceptron("batch", 4096), ("batch", "quantize"))
    yield Case(
        "a layer in f64",
        with_last_layer_in(np.float64),
        ("f64",),
        lambda _: with_last_layer_in(np.float32),
    )
    yield Case(
        "mirrored padding",
        convolutions(64, "reflect"),
        ("reference_kernel",),
        lambda _: convolutions(64, "constant"),
    )
    yield Case(
        "atan, replaced by tanh",
        perceptron(1024, 256, "Atan"),
        ("reference_kernel",),
        lambda _: perceptron(1024, 256, "Tanh"),
    )
    yield Case("attention's weights", attention_with_its_weights(), ("extra_output",))
    yield Case("65 channels", convolutions(65), ("width",), lambda a: convolutions(a["size_after"]))
    for path in files:
        kinds = ("precision", "quantize", "batch", "extra_output")
        yield Case(f"{path.parent.name}/{path.stem}", path, kinds)


def random_samples(model: Path, path: Path) -> Path:
    """For eight runs. Integer inputs are taken to be tokens or masks, which may all be 0 or 1."""
    random, arrays = np.random.default_rng(1), {}
    for given in grapnel("inspect", model)["inputs"]:
        first, *rest = (size or 1 for size in given["shape"])
        sizes = [8 * first, *rest]
        is_real = given["dtype"] == "f32"
        arrays[given["name"]] = (
            random.normal(size=sizes).astype(np.float32)
            if is_real
            else random.integers(0, 2, sizes)
        )
    np.savez(path, **arrays)
    return path


def follow(case: Case, model: Path, advice: Advice, folder: Path) -> list[str | Path]:
    """The arguments that run the model as advised."""
    changed = folder / "changed.onnx"
    if case.edited:
        onnx.save(case.edited(advice), changed)
        return [changed]
    if advice["kind"] != "quantize":
        return [model, *advice["flags"]]
    changed = changed.with_suffix(".grapnel")
    how: list[str | Path] = ["--weights", "int8"]
    if "--data" in advice["message"]:
        how = ["--data", random_samples(model, folder / "samples.npz")]
    grapnel("quantize", model, "-o", changed, "--target", "cpu", *how)
    return [changed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", default="0.5", help="of each timing")
    parser.add_argument("--threads", default="2")
    options = parser.parse_args()
    threads = ["--threads", options.threads]

    print_header(
        "Model", "Advice", "Price, ms", "Time, ms", "Said, ms", "Saved, ms", "Ratio", "Of shares"
    )
    ratios: list[float] = []
    for case in cases(options.models):
        with tempfile.TemporaryDirectory() as name:
            folder, model = Path(name), case.model
            if not isinstance(model, Path):
                onnx.save(model, folder / "model.onnx")
                model = folder / "model.onnx"
            price = grapnel("cost", model, *threads)
            given = [advice for advice in price["advice"] if advice["kind"] in case.kinds]
            if not given:
                print_row(case.title, "none", price["time_us"] / 1e3, *[""] * 5)
            for advice in given:
                bench: list[str | Path] = [GRAPNEL, "bench", "--json", "--seconds", options.seconds]
                commands = {
                    "before": [*bench, *threads, model],
                    "after": [*bench, *threads, *follow(case, model, advice, folder)],
                }
                rounds = Rounds(
                    {x: command_timer(line) for x, line in commands.items()}, options.rounds
                )
                is_batch = advice["kind"] == "batch"
                runs = advice["size_after"] / advice["size_before"] if is_batch else 1
                before, said = rounds.ms("before"), advice["saving_us"] / 1e3
                saved = before - rounds.ms("after") / runs
                ratios.append(saved / said)
                # A price that is off by one factor throughout still has its shares right.
                of_shares = (saved / before) / (advice["saving_us"] / price["time_us"])
                amounts = price["time_us"] / 1e3, before, said, saved, ratios[-1], of_shares
                print_row(case.title, advice["kind"], *amounts)
    within = sum(abs(ratio - 1) <= 1 / 3 for ratio in ratios)
    print(
        f"\n{within} of {len(ratios)} saved within a third of what they said;",
        f"the median ratio is {statistics.median(ratios):.2f}",
    )


if __name__ == "__main__":
    main()
