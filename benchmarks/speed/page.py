"""Measures every figure of docs/benchmarks.md on this host, and writes its tables and its plots.

It also writes the README's table of headlines. WORK keeps the models, and each finished section's
results under this processor and this build. So a run that is stopped goes on where it was, and
results of two hosts or two versions never mix.
"""

import argparse
import hashlib
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from pydoc_data.topics import topics

from matplotlib.figure import Figure

from benchmarks.common.onnx_models import download
from benchmarks.common.race import GRAPNEL, ROOT
from benchmarks.common.report import MEAN, read_column

PAGE, README, PLOTS = ROOT / "docs/benchmarks.md", ROOT / "README.md", ROOT / "docs/plots"
FASTER = "The faster of OpenVINO and ONNX Runtime"
# OpenVINO crashes on the int8 file of the next model, inception_next_tiny.
NARROW = (
    "familiar/*.onnx tuning/deit3*.onnx tuning/fasternet*.onnx tuning/regnet*.onnx"
    " unseen/[c-h]*.onnx"
)
EXPORTS = {
    "architectures": "export_architectures . --sets familiar transformers tuning unseen",
    "classifiers": "export_classifiers classifiers",
    "tensorflow": "export_tensorflow .",
    "whole": "export_whole_models whole",
    "decoder": "export_decoder Llama-1.1B",
}


@dataclass(frozen=True)
class Section:
    """A command runs in WORK. Each headline is a column's title, the work, and the peer."""

    name: str
    command: str
    needs: tuple[str, ...] = ("architectures",)
    headlines: list[tuple[str, str, str]] = field(default_factory=list)
    hides_avx512: bool = False


def leading(work: str, peer: str = FASTER) -> list[tuple[str, str, str]]:
    return [("Lead", work, peer)]


SECTIONS = [
    Section(
        "images",
        "versus_architectures unseen/*.onnx --stock",
        headlines=leading("image models that the kernels were not tuned on"),
    ),
    Section("images-avx2", "versus_architectures unseen/*.onnx --rounds 3", hides_avx512=True),
    Section(
        "transformers",
        "versus_architectures transformers/*.onnx --stock",
        headlines=leading("text and vision models, from MiniLM to ViT-B"),
    ),
    Section("keras", "versus_tensorflow keras/*.pb --all-peers", ("tensorflow",)),
    Section("whole", "versus_whole whole/*.onnx", ("whole",)),
    Section(
        "bf16",
        f"versus_architectures {NARROW} unseen/i*.onnx --precision bf16",
        headlines=leading("models in bf16", "OpenVINO"),
    ),
    Section(
        "int8",
        f"versus_architectures {NARROW} --precision int8",
        headlines=leading("models in int8"),
    ),
    Section(
        "int8-avx2", f"versus_architectures {NARROW} --precision int8 --rounds 3", hides_avx512=True
    ),
    Section(
        "int8-avx2-trained",
        "versus_architectures classifiers/[drv]*.onnx --precision int8 --rounds 3",
        ("classifiers",),
        hides_avx512=True,
    ),
    Section("nncf", f"versus_architectures {NARROW} --precision nncf --rounds 3"),
    Section("quantize", "versus_quantized classifiers/*.onnx", ("classifiers",)),
    Section(
        "llama",
        "versus_llama llama SmolLM2-135M Llama-1.1B --text scored.txt --samples samples.txt",
        ("decoder",),
        [
            ("Lead", "files of two quantized language models, reading a prompt", "llama.cpp"),
            ("Lead a token", "of the same, generating tokens", "llama.cpp"),
        ],
    ),
    Section(
        "provider",
        "versus_provider {onnx} --cache hub",
        (),
        leading("models with Grapnel inside ONNX Runtime", "ONNX Runtime alone"),
    ),
    Section(
        "inductor",
        "versus_inductor",
        (),
        leading("models through `torch.compile`", "Inductor, PyTorch's default backend"),
    ),
    Section("training", "versus_autograd", (), leading("training steps", "Eager PyTorch")),
    Section("backward", "versus_tensorflow backward/*.pb --rounds 3", ("tensorflow",)),
    Section("budgets", "versus_autograd resnet50:8 minilm:8 decoder:8 --shares 0.4 0.25", ()),
    Section("shared-cores", "shared_cores familiar/resnet50.onnx"),
    Section("lengths", "serving hub/Xenova--all-MiniLM-L6-v2/onnx/model.onnx", ()),
    Section("one-row", "one_row", ()),
    Section("loading", "loading familiar/*.onnx"),
    Section("simplifiers", "versus_simplifiers {onnx} --cache hub", ()),
    Section("scale", "scale", ()),
    Section(
        "prices",
        "accuracy_host unseen/*.onnx --decoders llama/SmolLM2-135M-4.grapnel --rounds 2"
        " --only-means --plot {plots}/prices.png",
    ),
    Section("advice", "advice --seconds 0.1 --rounds 3", ()),
]


def run_script(command: str, work: Path, hides_avx512: bool = False) -> str:
    name, *words = shlex.split(command)
    (script,) = ROOT.glob(f"benchmarks/*/{name}.py")
    arguments = [x for word in words for x in (sorted(work.glob(word)) if "*" in word else [word])]
    # The prices are the built-in ones, whatever the user has calibrated.
    env = os.environ | {"XDG_CACHE_HOME": f"{work}/cache"}
    if hides_avx512:
        env["LD_PRELOAD"] = f"{ROOT}/bazel-bin/benchmarks/hide_avx512.so"
    if re.search(r"^ *import torch$", script.read_text(), re.MULTILINE):
        env["PYTHONPATH"] += f":{env['GRAPNEL_TORCH']}"
    return subprocess.run(
        [sys.executable, script, *arguments],
        cwd=work,
        env=env,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


def fetch_inputs(work: Path) -> None:
    download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", work / "hub")
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        file = download("HuggingFaceTB/SmolLM2-135M-Instruct", name, work / "hub")
    if not (work / "SmolLM2-135M").exists():
        (work / "SmolLM2-135M").symlink_to(file.parent)
    (work / "samples.txt").write_text("\n".join(topics.values()))
    (work / "scored.txt").write_text(Path("/usr/share/common-licenses/GPL-3").read_text())


def draw(leads: dict[str, dict[str, float]], path: Path) -> None:
    rows = max(map(len, leads.values()))
    figure = Figure(figsize=(6, 0.8 + 0.19 * rows), layout="constrained")
    panels = figure.subplots(1, len(leads), sharey=True, squeeze=False)[0]
    for panel, (title, column) in zip(panels, leads.items(), strict=True):
        colours = ["tab:blue" if lead >= 1 else "tab:red" for lead in column.values()]
        panel.barh(list(column), list(column.values()), color=colours)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_xlabel(title, fontsize=8)
        panel.tick_params(labelsize=8)
    panels[0].invert_yaxis()
    figure.savefig(path, dpi=80)


def write_block(page: Path, name: str, text: str) -> None:
    """Replaces what lies between <!-- name --> and <!-- end -->."""
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    written, count = block.subn(lambda m: f"{m[1]}\n{text.strip()}\n\n{m[2]}", page.read_text())
    if count != 1:
        raise ValueError(f"{page} needs one place for {name}")
    page.write_text(written)


def write_pages(results: Path, host: str) -> None:
    headlines = ["| Work | Compared with | Speed-up | Worst case |", "|---|---|--:|--:|"]
    write_block(PAGE, "host", host)
    for section in SECTIONS:
        text = (results / f"{section.name}.md").read_text()
        leads = {title: read_column(text, title) for title in ("Lead", "Lead a token")}
        for column in leads.values():
            column.pop(MEAN, None)
        plot = PLOTS / f"{section.name}.png"
        if len(leads["Lead"]) > 1:
            draw({title: column for title, column in leads.items() if column}, plot)
        if plot.exists():
            text += f"\n![The same as a plot](plots/{plot.name})"
        write_block(PAGE, section.name, text)
        for title, work, peer in section.headlines:
            ratios = leads[title].values()
            mean = read_column(text, title)[MEAN]
            headlines.append(f"| {len(ratios)} {work} | {peer} | {mean:.2f} | {min(ratios):.2f} |")
    error = read_column((results / "prices.md").read_text(), "mean error")["Calibrated, fp32"]
    headlines.append(f"\nOn that CPU, once calibrated, predicted times in fp32 are {error}% off.")
    write_block(README, "headlines", "\n".join(headlines))


def describe_host() -> str:
    fields = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    sets = ("avx2", "avx512f", "avx512_bf16", "avx512_vnni", "avx_vnni", "amx_int8")
    version = subprocess.run([GRAPNEL, "--version"], capture_output=True, text=True).stdout
    return (
        f"These are the results of `{version.strip()}` on {os.cpu_count()} cores of "
        f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']}), with "
        + ", ".join(f"`{name}`" for name in sets if name in fields["flags"].split())
        + "."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--only", nargs="+", choices=[section.name for section in SECTIONS])
    parser.add_argument("--onnx", type=Path, help="a folder of more models, for two sections")
    args = parser.parse_args()
    work, host = args.work.resolve(), describe_host()
    results = work / hashlib.sha256(host.encode() + GRAPNEL.read_bytes()).hexdigest()[:12]
    for folder in (results, PLOTS):
        folder.mkdir(parents=True, exist_ok=True)
    fetch_inputs(work)
    onnx = shlex.quote(str(args.onnx.resolve())) if args.onnx else ""
    for section in SECTIONS:
        file = results / f"{section.name}.md"
        if file.exists() or (args.only and section.name not in args.only):
            continue
        for export in section.needs:
            if not (done := work / f"{export}.done").exists():
                run_script(EXPORTS[export], work)
                done.touch()
        command = section.command.format(onnx=onnx, plots=shlex.quote(str(PLOTS)))
        text = run_script(command, work, section.hides_avx512)
        tables = (line for line in text.splitlines() if not line or line.startswith("|"))
        file.write_text("\n".join(tables).strip() + "\n")
        print(section.name, text, flush=True)
    if missing := [x.name for x in SECTIONS if not (results / f"{x.name}.md").exists()]:
        print("The pages are written once these have run too:", *missing)
    else:
        write_pages(results, host)


if __name__ == "__main__":
    main()
