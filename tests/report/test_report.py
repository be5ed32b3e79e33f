"""The report, in headless Chromium."""

import html
import itertools
import json
import re
import shutil

import numpy as np
import pytest
from command import EXAMPLE, ROOT, attempt, grapnel, succeed
from onnx import TensorProto, helper, numpy_helper, parser, save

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
        return [count("*"), texts("#by-layer td.name"),
                texts(".chosen span:first-of-type")]""",
    )
    assert elements < 6000
    assert (rows, chosen) == (["n4998"], ["n4998"] * 2)


def perceptron(widths, path):
    """Its layers have long scopes, which differ only at their ends."""
    nodes, weights, x = [], [], "x"
    for i, sizes in enumerate(itertools.pairwise(widths)):
        values = np.random.default_rng(i).normal(0, 0.05, sizes).astype("f")
        weights.append(numpy_helper.from_array(values, f"w{i}"))
        name = f"/model/a_layer_with_a_long_name_{i}/MatMul"
        nodes.append(helper.make_node("MatMul", [x, f"w{i}"], [name + "/product"]))
        nodes.append(helper.make_node("Identity", [name + "/product"], [x := name]))
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [256, width])]
        for name, width in [("x", widths[0]), (x, widths[-1])]
    ]
    graph = helper.make_graph(nodes, "perceptron", *ends, weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def test_identical_layers_share_a_row_until_they_are_unfolded(tmp_path):
    model = perceptron([256] * 13 + [32], tmp_path / "m.onnx")
    grapnel("cost", model, "--report", tmp_path / "page.html")
    folded, flops, unfolded = ask(
        tmp_path / "page.html",
        """const counts = () => texts("#by-layer td:first-child");
        const folded = [counts(), texts("#by-layer td:nth-child(7)")];
        document.querySelector("#by-layer [type=checkbox]").click();
        return [...folded, counts()]""",
    )
    assert (folded, flops, unfolded) == (["12", "1"], ["403 M", "4.19 M"], ["1"] * 10)


def test_a_scope_s_bar_cuts_no_number_and_keeps_the_end_of_its_name(tmp_path):
    grapnel("cost", perceptron([256] * 13, tmp_path / "m.onnx"), "--report", tmp_path / "page.html")
    overflowing, labels = ask(
        tmp_path / "page.html",
        """const bars = [...document.querySelectorAll("#icicle button")];
        return [bars.filter((bar) => bar.scrollWidth > bar.clientWidth).length,
                texts("#icicle .scope b")]""",
    )
    assert overflowing == 0
    assert [label.split("_")[-1] for label in labels if label[0] == "…"] == [*map(str, range(12))]


def test_the_page_ends_with_the_advice(tmp_path):
    page = tmp_path / "page.html"
    advice = grapnel("cost", EXAMPLE, "--device=h100", "--report", page)["advice"]
    rows, flags = ask(page, 'return [texts("#advice td:last-child"), texts("#advice code")]')
    assert advice and flags == [" ".join(one["flags"]) for one in advice]
    assert all(row.startswith(one["message"]) for row, one in zip(rows, advice, strict=True))


def test_optimizing_without_decisions_tells_what_was_removed(tmp_path):
    model, page = perceptron([64] * 4, tmp_path / "m.onnx"), tmp_path / "page.html"
    done = grapnel("optimize", model, "-o", tmp_path / "out.onnx", "--report", page)
    hidden, passes = ask(
        page, 'return [byId("decided").hidden, texts("#removals td:nth-child(2)")]'
    )
    assert hidden and passes and passes == list(done["removed"])


def test_a_quantized_model_has_its_error_and_a_roof_of_its_own(tmp_path):
    model, page = perceptron([256] * 4, tmp_path / "m.onnx"), tmp_path / "page.html"
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).normal(size=(1024, 256)).astype("f"))
    flags = ["--data", tmp_path / "x.npz", "-o", tmp_path / "out.onnx", "--report", page]
    error = grapnel("quantize", model, *flags)["error"]
    figures, ops, roof, highest = ask(
        page,
        """const all = (selector) => [...document.querySelectorAll(selector)];
        return [texts("#figures b"), texts("#by-op td:first-child"),
                Math.min(...all("#roofline .roof").map((roof) => roof.getBBox().y)),
                Math.min(...all("#roofline circle").map((dot) => dot.cy.baseVal.value))]""",
    )
    assert f"{error:.2g}" in figures and ops[0] == "int8 matmul"
    assert highest >= roof


def test_a_diff_lists_the_steps_that_changed(tmp_path):
    page = tmp_path / "page.html"
    before = perceptron([64] * 9, tmp_path / "a.onnx")
    after = perceptron([64] * 8 + [128], tmp_path / f"{HOSTILE[1]}.onnx")
    grapnel("diff", before, after, "--report", page)
    script = 'return [count("img"), count("#gap .area"), texts("#by-step td"), texts("#by-step")]'
    images, charts, cells, _ = ask(page, script)
    assert (images, charts, cells[0], cells[2]) == (0, 1, "1", "changed")
    assert "f32[256,64] -> f32[256,128]" in cells
    grapnel("diff", before, before, "--report", page)
    assert ask(page, script)[3] == ["Both run the same steps."]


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
