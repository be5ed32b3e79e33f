"""The report, in headless Chromium."""

import html
import json
import re
import shutil

import pytest
from command import EXAMPLE, ROOT, attempt, grapnel, succeed
from onnx import TensorProto, helper, parser, save

HOSTILE = [
    "</script><script>document.title='taken'</script>",
    "<img src=x onerror=alert(1)>",
    "<!--<script>",
    "__proto__",
]
PROBE = """<script>
const count = (selector) => document.querySelectorAll(selector).length;
const texts = (selector) => [...document.querySelectorAll(selector)].map((x) => x.textContent);
function type(selector, text) {
  document.querySelector(selector).value = text;
  document.querySelector(selector).dispatchEvent(new Event("input"));
}
const answer = {errors, value: (() => { %s })(), broken: /NaN|undefined|Infinity/.test(
  [...document.querySelectorAll("header, .columns, section")].map((x) => x.outerHTML).join())};
document.body.innerHTML = "<pre id=answer></pre>";
document.getElementById("answer").textContent = JSON.stringify(answer);
</script>"""


def ask(page, script):
    """Runs the script after the page's own, which must have gone well."""
    watch = "<script>const errors = []; onerror = (message) => errors.push(message)</script><title>"
    probed = page.with_name("probed.html")
    probed.write_text(page.read_text().replace("<title>", watch, 1) + PROBE % script)
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--window-size=1400,900",
    ]
    dom = succeed(
        "chromium",
        *flags,
        f"--user-data-dir={page.parent}/browser",
        "--dump-dom",
        probed.as_uri(),
        timeout=120,
    )
    answer = json.loads(html.unescape(re.search('<pre id="answer">(.*)</pre>', dom)[1]))
    assert (answer["errors"], answer["broken"]) == ([], False)
    return answer["value"]


def chain(names, path):
    nodes = [
        helper.make_node("Tanh" if i % 2 else "Softmax", [before], [name])
        for i, (before, name) in enumerate(zip(["x", *names], names, strict=False))
    ]
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [4, 8])
        for n in ("x", ["x", *names][-1])
    )
    save(helper.make_model(helper.make_graph(nodes, "chain", [x], [y])), path)
    return path


@pytest.mark.parametrize("command", ["cost", "optimize", "bench"])
def test_each_command_draws_every_part(command, tmp_path):
    flags = {"optimize": ["-o", tmp_path / "out.pb"], "bench": ["--seconds=0"]}.get(command, [])
    grapnel(command, EXAMPLE, *flags, "--report", tmp_path / "page.html")
    parts = ask(
        tmp_path / "page.html",
        """document.querySelector("#before .fused").click();
        const drawn = ["#by-op td", "#by-layer td", "#roofline circle", ".area", "#after .chosen"];
        return {counts: drawn.map(count), group: count("#before .chosen"),
                decisions: texts("#decisions td"), heads: texts("#by-layer th"),
                fetched: performance.getEntriesByType("resource").length}""",
    )
    assert all(parts["counts"]) and parts["group"] > 1 and parts["fetched"] == 0
    assert "conv+bias+side+relu" in parts["decisions"]
    assert ("Measured" in parts["heads"]) == (command == "bench")


def test_a_scope_opens_and_a_node_tells_what_it_replaced(tmp_path):
    model = ROOT / "tests/formats/encoder.onnx"
    grapnel(
        "cost",
        model,
        "--dim=batch=64",
        "--device=t4",
        "--precision=fp16",
        "--report",
        tmp_path / "page.html",
    )
    header, axes, path, details, weights = ask(
        tmp_path / "page.html",
        """const bar = (text) =>
            [...document.querySelectorAll("#icicle b")].find((x) => x.textContent == text);
        bar("first").click();
        const path = texts("#scope-path")[0];
        bar("matmul+bias+relu").click();
        document.querySelector("#measures [value=weight_bytes]").click();
        return [texts("#device")[0], texts("#roofline text"), path,
                texts("#details dd"), texts("#icicle button")]""",
    )
    assert all(words in header for words in ("T4", "fp16", "fused runtime", "x f32[64,4]"))
    assert "TFLOP/s" in axes and path == "encoder/first"
    assert "f32[64,4]" in details[2] and details[-1].split() == [
        "/encoder/first/Gemm",
        "/encoder/first/Relu",
    ]
    assert weights == ["first 80 B", "matmul+bias+relu 80 B"]


def test_channels_first_fusions_are_coloured_before_too(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[1,8,9,9] x, float[8,8,3,3] w) => (float[1,8,7,7] y) {
            c = Conv(x, w) y = Relu(c) }"""
    save(parser.parse_model(text), tmp_path / "m.onnx")
    grapnel("cost", tmp_path / "m.onnx", "--report", tmp_path / "page.html")
    assert ask(tmp_path / "page.html", 'return texts("#before .fused span:first-of-type")') == [
        "c",
        "y",
    ]


def test_names_stay_text(tmp_path):
    grapnel("cost", chain(HOSTILE, tmp_path / "<b>.onnx"), "--report", tmp_path / "page.html")
    seen = ask(
        tmp_path / "page.html", 'return [document.title, count("img"), texts("#before span")]'
    )
    assert seen[0].endswith("<b>.onnx") and seen[1] == 0
    assert set(HOSTILE) <= set(seen[2])


def test_a_graph_without_work(tmp_path):
    grapnel("cost", chain([], tmp_path / "m.onnx"), "--report", tmp_path / "page.html")
    assert ask(tmp_path / "page.html", 'return count("#by-layer td")') == 0


def test_5000_nodes_stay_a_small_page_that_finds_any_of_them(tmp_path):
    grapnel(
        "cost",
        chain([f"n{i}" for i in range(5000)], tmp_path / "m.onnx"),
        "--report",
        tmp_path / "page.html",
    )
    elements, rows, chosen = ask(
        tmp_path / "page.html",
        """type("#find", "n4998"); type("#by-layer input", "n4998");
        return [count("*"), texts("#by-layer td:first-child"),
                texts(".chosen span:first-of-type")]""",
    )
    assert elements < 6000
    assert (rows, chosen) == (["n4998"], ["n4998"] * 2)


def test_a_report_that_cannot_be_written_leaves_no_model(tmp_path):
    done = attempt(
        "optimize", EXAMPLE, "-o", tmp_path / "out.pb", "--report", tmp_path / "no/page.html"
    )
    assert done.returncode == 1 and "no/page.html" in done.stderr
    assert not list(tmp_path.iterdir())


DECODER = ROOT / "tests/cli/small_decoder"


def test_capacity_draws_throughput_against_latency(tmp_path):
    model = shutil.copytree(DECODER, tmp_path / HOSTILE[1])
    load = ["--input-tokens=300", "--output-tokens=20", "--concurrency=8", "--max-gpus=2"]
    page = tmp_path / "page.html"
    found = grapnel(
        "capacity", model, "--device=l4,h100", *load, "--max-per-token=20ms", "--report", page
    )
    title, images, dots, limits, devices, parts = ask(
        page,
        """return [document.title, count("img"), count("#per-token circle"), count(".limit"),
                texts("#candidates td:first-child"), texts("#memory td")]""",
    )
    assert title.endswith(HOSTILE[1]) and images == 0 and limits == 1
    assert devices == [one["device"] for one in found["candidates"]]
    assert dots == sum(1 + len(one["curve"]) for one in found["candidates"])
    assert "weights" in parts


def test_capacity_of_a_model_that_does_not_fit_has_only_its_memory(tmp_path):
    load = ["--input-tokens=9", "--output-tokens=1", "--batch=1"]
    page = tmp_path / "page.html"
    grapnel("capacity", ROOT / "examples/decoder", "--device=t4", *load, "--report", page)
    circles, parts = ask(page, 'return [count("circle"), texts("#memory td")]')
    assert circles == 0 and "weights" in parts


def test_a_pipeline_has_a_timeline_for_each_stage(tmp_path):
    step = ["--train", "--gpus=4", "--parallel=pp=2", "--micro-batches=4", "--dim=sequence=256"]
    grapnel("cost", DECODER, "--device=h100", *step, "--report", tmp_path / "page.html")
    lanes, forward, parts = ask(
        tmp_path / "page.html",
        """const outlines = [...document.querySelectorAll("#timeline .forward")];
        return [texts("#timeline text"), outlines.map((x) => x.getAttribute("d")).join(""),
                texts("#step-time td")]""",
    )
    assert {"ranks 0-1", "ranks 2-3"} <= set(lanes)
    assert forward.count("Z") == 2 * 4 and "pipeline bubbles" in parts
