"""Sizes that a model names, and --dim."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from command import GRAPNEL, attempt, grapnel


@pytest.fixture
def model(tmp_path):
    proto = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        g (float[batch,length,4] x, float[batch,length,length] mix) => (float[batch,length,4] y) {
            y = MatMul(mix, x)
        }"""
    )
    onnx.save(proto, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_name_is_bound_on_every_axis_of_every_input(model, tmp_path):
    dims = ["--dim=batch=3", "--dim=length=5"]
    assert grapnel("cost", model, *dims)["macs"] == 3 * 5 * 5 * 4
    assert grapnel("cost", model, "--dim=length=5")["macs"] == 5 * 5 * 4
    assert grapnel("cost", model, "--dim=length=5", "--feed=x=2x5x4")["macs"] == 2 * 5 * 5 * 4
    grapnel("run", model, *dims, f"--fetch=y={tmp_path}/y.npy")
    assert np.load(tmp_path / "y.npy").shape == (3, 5, 4)


def test_batches_and_queries_take_named_sizes(model):
    sweep = grapnel("cost", model, "--dim=batch=3", "--dim=length=5", "--batches=7")
    exact = grapnel("cost", model, "--dim=batch=7", "--dim=length=5")
    assert [row["peak_bytes"] for row in sweep["batches"]] == [exact["peak_bytes"]]
    queries = [
        {"model": str(model), "dims": {"length": length}, **batch}
        for length in (5, 6)
        for batch in ({}, {"batch": 2})
    ]
    lines = "".join(json.dumps(query) + "\n" for query in queries)
    replies = subprocess.check_output([GRAPNEL, "query"], input=lines, text=True).splitlines()
    assert [json.loads(reply)["macs"] for reply in replies] == [100, 200, 144, 288]


@pytest.mark.parametrize("target", ["standard", "cpu"])
def test_names_are_shown_kept_and_pinned_only_on_request(target, model, tmp_path):
    def first_input(*flags):
        out = tmp_path / ("out.onnx" if target == "standard" else "out.grapnel")
        grapnel("optimize", model, "--target", target, "--dim=length=5", "-o", out, *flags)
        return next(x for x in grapnel("inspect", out)["inputs"] if x["name"] == "x")

    assert first_input()["dims"] == ["batch", "length", None]
    assert first_input()["shape"] == [None, None, 4]
    assert first_input("--fix-shapes")["shape"] == [None, 5, 4]
    assert "f32[batch,length,4]" in subprocess.check_output([GRAPNEL, "inspect", model], text=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--dim length=64"),
        (["--dim=lenght=5"], "the names are batch, length"),
        (["--dim=length=5", "--dim=length=6"], "two sizes"),
        (["--dim=length=5", "--feed=x=1x6x4"], "given as 5, but input 'x' has 6"),
        (["--dim=length=5", "--feed=x=4"], "is fed [4]"),
        (["--dim=length=-1"], "NAME=SIZE"),
        (["--dim=length"], "NAME=SIZE"),
    ],
)
def test_a_wrong_size_is_named(flags, message, model):
    assert message in attempt("cost", model, *flags).stderr
