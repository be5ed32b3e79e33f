"""The execution provider beside Grapnel's own Session and ONNX Runtime's own provider.

Each model also runs with an op that Grapnel lacks in its middle. It needs the installed package.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx

import grapnel.onnxruntime
from benchmarks.common import runners
from benchmarks.common.onnx_models import hub_models, light_models, models_in, random_feeds
from benchmarks.common.race import Rounds, call_timer
from benchmarks.common.report import Cell, Table
from benchmarks.common.runners import PRODUCTS

CUT, OVER_SESSION = "Lead with a cut", "Speed over a `Session`'s"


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


def race(path: Path, feeds: runners.Arrays, args: argparse.Namespace, with_session: bool) -> Rounds:
    options = runners.onnxruntime_options(args.threads)
    session = grapnel.onnxruntime.InferenceSession(path, options)
    peer = runners.in_onnxruntime(path, args.threads)
    expected = peer(feeds)
    if max(
        runners.rms_error(a, b) for a, b in zip(session.run(None, feeds), expected, strict=True)
    ) > 1e-2 * max(np.abs(y).max() for y in expected):
        raise ValueError(f"the provider gets {path.name} wrong")
    timers = {"provider": call_timer(session.run, None, feeds), "peer": call_timer(peer, feeds)}
    if with_session:
        timers["session"] = call_timer(
            runners.in_package("Grapnel", path, args.threads, feeds), feeds
        )
    return Rounds(timers, args.rounds, args.seconds)


def row_of(path: Path, args: argparse.Namespace) -> list[Cell]:
    model = onnx.load(path)
    feeds: runners.Arrays = random_feeds(model)
    # A Session fills the light models' weights on every run, which would flatter the provider.
    with_session = path not in light_models().values()
    whole, lead_with_cut = race(path, feeds, args, with_session), None
    if cut := with_unsupported_op(model):
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(cut, Path(folder, path.name))
            rounds = race(Path(folder, path.name), feeds, args, with_session=False)
        lead_with_cut = rounds.speedup("provider", "peer")
    return [
        *whole.result("provider", ["peer"]),
        lead_with_cut or "",
        whole.speedup("provider", "session") if with_session else "",
    ]


def main() -> None:
    parser = runners.race_parser(__doc__, rounds=5, seconds=0.1)
    parser.add_argument("folders", type=Path, nargs="*", help="of more .onnx files")
    parser.add_argument("--cache", type=Path, default=Path("out/hub"), help="for downloads")
    args = parser.parse_args()
    paths = light_models() | hub_models(args.cache)
    for folder in args.folders:
        paths |= models_in(folder)
    ratios = ("Lead", CUT, OVER_SESSION)
    with Table("Model", "Grapnel, ms", "ONNX Runtime", *ratios, ratios=ratios) as table:
        for name, path in paths.items():
            table.add(name, *row_of(path, args))


if __name__ == "__main__":
    main()
