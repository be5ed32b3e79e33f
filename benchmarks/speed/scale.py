"""Times commands on very large graphs, on a model of gigabytes, and on a deep training step."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from tensorflow.core.framework import graph_pb2, tensor_pb2

from benchmarks.common.race import GRAPNEL, Rounds, command_timer, measure
from benchmarks.common.report import print_header, print_row

# A name, an op, and its operands. A constant is its value alone.
Node = tuple[str, str, list[str]] | tuple[str, float, list[str]]
WIDTH = 16


def layer(name: str, x: str, number: int) -> Iterator[Node]:
    yield f"{name}/k", 1.5 + number, []
    yield f"{name}/scaled", "Mul", [x, f"{name}/k"]
    yield f"{name}/same", "Identity", [f"{name}/scaled"]
    yield name, "Relu", [f"{name}/same"]


def chain(count: int) -> Iterator[Node]:
    for i in range(count // 4):
        yield from layer(f"n{i + 1}", f"n{i}" if i else "x", i)
    yield "y", "Neg", [f"n{count // 4}"]


def fan(count: int) -> Iterator[Node]:
    for i in range(count // 4):
        yield from layer(f"n{i}", "x", i)
    yield "y", "Concat", [f"n{i}" for i in range(count // 4)]


def write_onnx(nodes: Iterator[Node], path: Path) -> None:
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [n, WIDTH]) for n in "xy")
    model = helper.make_model(helper.make_graph([], "large", [x], [y]))
    for name, op, inputs in nodes:
        node = model.graph.node.add(input=inputs, output=[name])
        node.op_type = op if isinstance(op, str) else "Constant"
        if not isinstance(op, str):
            node.attribute.add(name="value_float", type=onnx.AttributeProto.FLOAT, f=op)
        if op == "Concat":
            node.attribute.add(name="axis", type=onnx.AttributeProto.INT, i=0)
    onnx.save(model, path)


def write_graph_def(nodes: Iterator[Node], path: Path) -> None:
    graph, f32 = graph_pb2.GraphDef(), 1
    x = graph.node.add(name="x", op="Placeholder")
    x.attr["dtype"].type = f32
    x.attr["shape"].shape.dim.add(size=WIDTH)
    for name, op, inputs in nodes:
        spelling = {"Concat": "AddN"}.get(op, op) if isinstance(op, str) else "Const"
        node = graph.node.add(name=name, op=spelling, input=inputs)
        node.attr["T" if isinstance(op, str) else "dtype"].type = f32
        if not isinstance(op, str):
            node.attr["value"].tensor.CopyFrom(tensor_pb2.TensorProto(dtype=f32, float_val=[op]))
    path.write_bytes(graph.SerializeToString())


def many_nodes(folder: Path, count: int, rounds: int) -> None:
    print_header(
        *("Graph", f"{count:,} nodes, s", "MiB", "Ten times the nodes, s", "MiB"),
        *("Growth of the time", "Of the memory", "The smaller with `--no-verify`, s"),
    )
    writers: dict[str, Callable[[Iterator[Node], Path], None]] = {
        "pb": write_graph_def,
        "onnx": write_onnx,
    }
    for suffix, write in writers.items():
        for shape in (chain, fan):
            commands: dict[str, list[str | Path]] = {}
            for size, nodes in (("small", count), ("large", 10 * count)):
                path = folder / f"{size}.{suffix}"
                write(shape(nodes), path)
                commands[size] = [GRAPNEL, "optimize", path, "-o", folder / f"out.{suffix}"]
            commands["unverified"] = [*commands["small"], "--no-verify"]
            runs = Rounds(
                {x: command_timer([*line, "--json"]) for x, line in commands.items()}, rounds
            )
            print_row(
                f"{shape.__name__}, .{suffix}",
                *(
                    x
                    for size in ("small", "large")
                    for x in (runs.ms(size) / 1e3, runs.peak_mib(size))
                ),
                runs.speedup("small", "large"),
                runs.peak_mib("large") / runs.peak_mib("small"),
                runs.ms("unverified") / 1e3,
            )


def many_weights(folder: Path, gigabytes: float) -> None:
    """Every layer has a scale to fold, so no weight passes through unchanged."""
    size, nodes, tensors = 4096, [], []
    random, layers = np.random.default_rng(0), round(gigabytes * 1e9 / (4 * 4096**2))
    weights = random.normal(0, size**-0.5, (size, size)).astype(np.float32)
    with (folder / "weights").open("wb") as file:
        for i in range(layers):
            tensor = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[size, size])
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in (("location", "weights"), ("offset", file.tell())):
                tensor.external_data.add(key=key, value=str(value))
            np.roll(weights, i, 0).tofile(file)
            tensors.append(tensor)
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]))
            nodes.append(helper.make_node("Mul", [f"p{i}", "k"], [f"x{i + 1}"]))
    x, y = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [1, size]) for i in (0, layers)
    )
    tensors.append(helper.make_tensor("k", TensorProto.FLOAT, [], [1.01]))
    model, total = folder / "heavy.onnx", (folder / "weights").stat().st_size / 2**20
    graph = helper.make_graph(nodes, "heavy", [x], [y], tensors)
    model.write_bytes(helper.make_model(graph).SerializeToString())
    print_header(f"{total:.0f} MiB of weights", "s", "Peak, MiB", "Over the weights")
    for command in (["cost"], ["optimize", "-o", str(folder / "folded.onnx")]):
        sample = measure([GRAPNEL, *command, model, "--json"])
        print_row(command[0], sample.ms / 1e3, sample.peak_mib, sample.peak_mib / total)
    assert sample.report["verification"]["outcome"] == "passed"


def many_layers(folder: Path, layers: int) -> None:
    """A training step of so many layers, and of ten times as many."""
    print_header("Layers of an MLP", "`cost --train --recompute`, s")
    for count in (layers, 10 * layers):
        nodes, tensors = [], []
        for i in range(count):
            tensors.append(numpy_helper.from_array(np.eye(WIDTH, dtype="f") * (1 + i), f"w{i}"))
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]))
            nodes.append(helper.make_node("Tanh", [f"p{i}"], [f"x{i + 1}"]))
        x, y = (
            helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [4096, WIDTH])
            for i in (0, count)
        )
        model = folder / "deep.onnx"
        onnx.save(helper.make_model(helper.make_graph(nodes, "deep", [x], [y], tensors)), model)
        sample = measure([GRAPNEL, "cost", model, "--train", "--recompute", "--json"])
        print_row(str(count), sample.ms / 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000, help="0 to skip")
    parser.add_argument("--gigabytes", type=float, default=3, help="0 to skip")
    parser.add_argument("--layers", type=int, default=200, help="0 to skip")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.nodes:
            many_nodes(Path(folder), args.nodes, args.rounds)
        if args.gigabytes:
            many_weights(Path(folder), args.gigabytes)
        if args.layers:
            many_layers(Path(folder), args.layers)


if __name__ == "__main__":
    main()
