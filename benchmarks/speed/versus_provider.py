"""The execution provider beside Grapnel's own Session and ONNX Runtime's own provider.

Each model also runs with an op that Grapnel lacks in its middle. It needs the installed package.
A model's row is kept in the file of results, so a run that is started again goes on from there.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import grapnel
import grapnel.onnxruntime
from benchmarks.common import onnx_runners as runners
from benchmarks.common.measure import print_header, print_row, print_summary
from benchmarks.common.onnx_models import hub_models, light_models, models_in, random_feeds

Row = dict[str, float]
PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "RNN")


def with_unsupported_op(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """Puts a Scaler that changes nothing before the middle product, if one reads floats.

    ONNX infers no shape for a Scaler, so the file declares one, as an exporter would.
    """
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    floats = {
        info.name: info.type
        for info in graph.value_info
        if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    }
    products = [
        i for i, x in enumerate(graph.node) if x.op_type in PRODUCTS and x.input[0] in floats
    ]
    if not products:
        return None
    position = products[len(products) // 2]
    source = graph.node[position].input[0]
    cut = f"{source} after the cut"
    for node in graph.node[position:]:
        node.input[:] = [cut if name == source else name for name in node.input]
    scaler = onnx.helper.make_node(
        "Scaler", [source], [cut], domain="ai.onnx.ml", offset=[0.0], scale=[1.0]
    )
    graph.node.insert(position, scaler)
    graph.value_info.add(name=cut).type.CopyFrom(floats[source])
    if all(opset.domain != "ai.onnx.ml" for opset in model.opset_import):
        model.opset_import.add(domain="ai.onnx.ml", version=1)
    return model


def race(path: Path, feeds: runners.Arrays, args: argparse.Namespace, is_whole: bool) -> Row:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = args.threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # As the peer has it.
    session = grapnel.onnxruntime.InferenceSession(path, options)
    if not session.taken:
        print(f"{path.name}: Grapnel took no node: {session.left[0].reason}")
    runs: dict[str, Callable[[], Any]] = {
        "provider": partial(session.run, None, feeds),
        "peer": partial(runners.in_onnxruntime(path, args.threads), feeds),
    }
    if is_whole:
        try:
            runs["session"] = partial(grapnel.Session(path, threads=args.threads).run, feeds)
        except NotImplementedError as error:
            print(f"{path.name}: no Session: {error}")
    timers = {name: runners.timer_of(run) for name, run in runs.items()}
    rounds = runners.take_turns(timers, args.rounds, args.seconds)
    return {
        "ms": rounds.ms("provider"),
        "parts": len({taken.part for taken in session.taken}),
        "left": len(session.left),
        "error": runners.largest_error(runs["provider"](), runs["peer"]()),
    } | {name: rounds.speedup("provider", name) for name in runs if name != "provider"}


def measure(path: Path, args: argparse.Namespace) -> Row:
    model = onnx.load(path)
    feeds: runners.Arrays = random_feeds(model)
    if path.with_suffix(".npz").exists():
        stored = np.load(path.with_suffix(".npz"))
        feeds = {name: stored[name] for name in feeds}
    row = race(path, feeds, args, is_whole=True)
    if cut := with_unsupported_op(model):
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(cut, Path(folder, path.name))
            cut_row = race(Path(folder, path.name), feeds, args, is_whole=False)
        row |= {f"cut {name}": value for name, value in cut_row.items()}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a JSON file")
    parser.add_argument("folders", type=Path, nargs="*", help="of .onnx files, with any .npz feeds")
    parser.add_argument("--light", action="store_true", help="add ONNX's nine light models")
    parser.add_argument("--hub", type=Path, help="add ResNet-18 and MiniLM, kept in this folder")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3)
    args = parser.parse_args()
    paths = (light_models() if args.light else {}) | (hub_models(args.hub) if args.hub else {})
    for folder in args.folders:
        paths |= models_in(folder)
    rows: dict[str, Row] = json.loads(args.results.read_text()) if args.results.exists() else {}
    columns = {
        "ms": "ms",
        "left": "Nodes left",
        "session": "Speed over Session's",
        "peer": "Over ONNX Runtime's",
        "cut parts": "Parts with a cut",
        "cut peer": "Over ONNX Runtime's with a cut",
    }
    print_header("Model", *columns.values(), "Error")
    for name, path in paths.items():
        if name not in rows:
            rows[name] = measure(path, args)
            args.results.with_suffix(".part").write_text(json.dumps(rows, indent=1))
            args.results.with_suffix(".part").replace(args.results)
        row = rows[name]
        cells = (row.get(key, "") for key in columns)
        error = max(row["error"], row.get("cut error", 0))
        print_row(name, *(str(x) if isinstance(x, int) else x for x in cells), f"{error:.0e}")
    for key in ("session", "peer", "cut peer"):
        if speeds := [rows[name][key] for name in paths if key in rows[name]]:
            print_summary(columns[key], speeds)


if __name__ == "__main__":
    main()
