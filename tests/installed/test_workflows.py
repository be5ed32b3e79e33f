"""The package's calls for training, decoding, quantizing, measuring and showing."""

import pickle
import re
import runpy

import numpy as np
import onnx
import onnxruntime
import pytest
from command import EXAMPLE, ROOT, assert_close, succeed
from command import grapnel as command


def test_the_training_example_learns(python):
    losses = [float(line.split()[1]) for line in python(ROOT / "examples/train.py").splitlines()]
    # What PyTorch 2.16 prints with --torch.
    assert losses == pytest.approx([1.33052, 0.48862, 0.30358, 0.19031, 0.13105], abs=2e-4)


def test_the_generating_example_gives_the_tokens_of_whole_prompts(grapnel):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 23]>
        g (int64[B,S] input_ids, int64[B,T] attention_mask, int64[B,S] position_ids,
           float[B,2,P,8] past_k, float[B,2,P,8] past_v)
        => (float[B,S,50] logits, float[B,2,T,8] present_k, float[B,2,T,8] present_v) {
            e = Gather(words, input_ids) p = Gather(places, position_ids) x = Add(e, p)
            q = MatMul(x, wq)
            a, present_k, present_v = Attention<is_causal = 1, q_num_heads = 4, kv_num_heads = 2>(
                q, x, x, "", past_k, past_v)
            logits = MatMul(a, out) }""")
    random = np.random.default_rng(0)
    for name, shape in {
        "words": (50, 16),
        "places": (40, 16),
        "wq": (16, 32),
        "out": (32, 50),
    }.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.normal(size=shape).astype("f"), name)
        )
    generate = runpy.run_path(ROOT / "examples/generate.py")["generate"]
    session = grapnel.Session(model, state=True)
    for prompt in ([4, 8, 15], [16]):
        tokens = np.array([prompt + list(generate(session, prompt, 20))])
        given, empty = tokens[:, :-1], np.zeros((1, 2, 0, 8), "f")
        feeds = {
            "input_ids": given,
            "attention_mask": np.ones_like(given),
            "past_k": empty,
            "past_v": empty,
        }
        feeds["position_ids"] = np.arange(given.size)[None]
        logits, keys, _ = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
        assert logits[0, len(prompt) - 1 :].argmax(-1).tolist() == tokens[0, len(prompt) :].tolist()
        assert_close([session.state()["past_k"]], [keys])


def test_quantize_takes_the_full_range(grapnel):
    rows = np.random.default_rng(0).normal(size=(256, 256)).astype("f")
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 19]> m (float[N,256] x) => (float[N,256] y)'
        "{ y = MatMul(x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(rows, "w"))
    reduced, full = (
        grapnel.quantize(model, data={"x": rows}, full_range=flag).report for flag in (False, True)
    )
    assert 0 < full["error"] < reduced["error"]


def test_quantize_tells_its_progress(grapnel):
    stages, images = set(), np.random.default_rng(0).normal(size=(8, 56, 56, 4))
    quantized = grapnel.quantize(
        EXAMPLE, data={"image": images}, target="cpu", progress=lambda stage, *_: stages.add(stage)
    )
    assert "ranges" in stages and quantized.report["error"] <= 0.1
    assert grapnel.Session(quantized).run({"image": images.astype("f")})["output"].shape[0] == 8


def test_place_bench_and_calibrate_are_the_commands(grapnel, tmp_path):
    placed = grapnel.place(EXAMPLE, ["t4", "a100"], link_us=0)
    assert placed["nodes"] == command("place", EXAMPLE, "--device=t4,a100", "--link-us=0")["nodes"]
    timed = grapnel.bench(EXAMPLE, seconds=0, runs=3, profile=True)
    assert timed["runs"] == 3 and timed["nodes"][0]["median_us"] > 0
    rows = [f"matmul;{m};512;512;{10 + m / 64}".replace(".", ",") for m in range(64, 4096, 97)]
    (tmp_path / "t.csv").write_text("\n".join(["op;m;n;k;time_us", *rows]))
    fitted = grapnel.calibrate(tmp_path / "card.json", timings=tmp_path / "t.csv")
    assert (
        fitted["fits"]
        == command("calibrate", "--timings", tmp_path / "t.csv", "-o", tmp_path / "b.json")["fits"]
    )
    assert grapnel.Estimator(tmp_path / "card.json").op(
        "matmul", (1024, 512), (512, 512)
    ).time_us == pytest.approx(26, rel=0.2)


def test_a_report_is_saved_and_shown(grapnel, tmp_path):
    cost = pickle.loads(pickle.dumps(grapnel.cost(EXAMPLE, device="t4")))
    cost.report.save(tmp_path / "ours.html")
    command("cost", EXAMPLE, "--device=t4", "--report", tmp_path / "theirs.html")
    assert (tmp_path / "ours.html").read_text() == (tmp_path / "theirs.html").read_text()
    assert "page" not in cost.report
    for shown in (cost, grapnel.optimize(EXAMPLE).report):
        assert re.fullmatch('<iframe [^<>]* srcdoc="[^"<]+"[^<>]*></iframe>', shown._repr_html_())
    with pytest.raises(ValueError, match="make a page"):
        grapnel.place(EXAMPLE, ["t4"]).save(tmp_path / "none.html")


def test_the_wheel_is_as_portable_as_its_tag(site):
    (tag,) = re.findall(
        r"Tag: .*-manylinux_2_(\d+)_x86_64", next(site.glob("*.dist-info/WHEEL")).read_text()
    )
    allowed = re.compile(r"libgrapnel|lib(c|m|dl|rt|pthread)\.so|ld-linux")
    for file in [*site.rglob("*.so*"), site / "grapnel/_native/bin/grapnel"]:
        text = succeed("readelf", "--dynamic", "--version-info", file)
        assert max(map(int, re.findall(r"Name: GLIBC_2\.(\d+) +Flags", text)), default=0) <= int(
            tag
        ), file
        assert all(map(allowed.match, re.findall(r"\(NEEDED\).*\[(.*)\]", text))), file


def test_every_bundled_library_has_its_licence(site):
    folder = site / "grapnel/_native/licenses"
    texts = " ".join(path.read_text() for path in folder.rglob("*") if path.is_file())
    for words in (
        "GNU GENERAL PUBLIC LICENSE",
        "RUNTIME LIBRARY EXCEPTION",
        "Yibo Cai",
        "Mark Adler",
    ):
        assert words in texts
