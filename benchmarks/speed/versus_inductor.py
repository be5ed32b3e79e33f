"""Times the torch.compile backend beside Inductor with freezing, on twenty stock models.

Weights are random, so nothing is downloaded. Each model
gets a process of its own with an empty Inductor cache. Its result is appended to the file, so a
run that is stopped goes on where it was. Grapnel compiles first, and so pays for warming Dynamo up.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.common.measure import print_header, print_row, print_summary

ROUNDS, SECONDS, TOKENS, TOLERANCE = 5, 0.4, 128, 1e-3
IMAGE_MODELS = [
    "resnet18",
    "resnet50",
    "mobilenetv2_100",
    "mobilenetv3_large_100",
    "efficientnet_b0",
    "regnety_008",
    "densenet121",
    "inception_v3",
    "convnext_tiny",
    "vit_small_patch16_224",
    "swin_tiny_patch4_window7_224",
    "mixer_s16_224",
]
SMOLLM2 = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
TEXT_MODELS: dict[str, tuple[str, dict[str, int]]] = {
    "minilm": ("bert", {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}),
    "bert-base": ("bert", {}),
    "distilbert": ("distilbert", {}),
    "electra-small": ("electra", {}),
    "mobilebert": ("mobilebert", {}),
    "mpnet": ("mpnet", {}),
    "gpt2": ("gpt2", {"use_cache": False}),
    "smollm2": ("llama", SMOLLM2 | {"use_cache": False}),
}


def median_ms(call: Callable[[], object]) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def build(name: str, batch: int) -> tuple[Any, Any]:
    import torch

    if name in TEXT_MODELS:
        import transformers

        family, fields = TEXT_MODELS[name]
        config = transformers.AutoConfig.for_model(family, **fields)
        return transformers.AutoModel.from_config(config), torch.randint(5, 1000, (batch, TOKENS))
    import timm

    model = timm.create_model(name)
    return model, torch.randn(batch, *model.pretrained_cfg["input_size"])


def contest(name: str, batch: int, threads: int) -> dict[str, float]:
    import torch

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    model, x = build(name, batch)
    model.eval()

    def runner(module: Any) -> Callable[[], Any]:
        return (lambda: module(x)[0]) if name in TEXT_MODELS else (lambda: module(x))

    runners = {
        "grapnel": runner(torch.compile(model, backend="grapnel", options={"strict": True})),
        "inductor": runner(torch.compile(model, backend="inductor")),
    }
    result = {}
    with torch.no_grad():
        expected = runner(model)()
        for side, run in runners.items():
            start = time.perf_counter()
            actual = run()
            result[f"{side}_compile_s"] = time.perf_counter() - start
            if not (actual - expected).norm() <= TOLERANCE * expected.norm():
                raise ValueError(f"{side} is wrong on {name}")
        rounds = [{side: median_ms(run) for side, run in runners.items()} for _ in range(ROUNDS)]
    result |= {f"{side}_ms": statistics.median(ms[side] for ms in rounds) for side in runners}
    return result | {"speedup": statistics.median(ms["inductor"] / ms["grapnel"] for ms in rounds)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file of JSON lines, which is added to")
    parser.add_argument("--models", nargs="+", default=[*IMAGE_MODELS, *TEXT_MODELS])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", help=argparse.SUPPRESS)
    args = parser.parse_args()
    setting = {"batch": args.batch, "threads": args.threads}
    if args.only:
        row = {"model": args.only} | setting | contest(args.only, args.batch, args.threads)
        with args.results.open("a") as file:
            print(json.dumps(row), file=file)
        return 0

    def finished() -> dict[str, Any]:
        rows = map(json.loads, args.results.read_text().splitlines())
        return {row["model"]: row for row in rows if setting.items() <= row.items()}

    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()
    columns = ["inductor_ms", "grapnel_ms", "speedup", "inductor_compile_s", "grapnel_compile_s"]
    print_header("Model", "Inductor, ms", "Grapnel, ms", "speed-up", "its compile, s", "ours, s")
    speedups = []
    for name in args.models:
        if name not in finished():
            with tempfile.TemporaryDirectory() as cache:
                environment = {"TORCHINDUCTOR_FREEZING": "1", "TORCHINDUCTOR_CACHE_DIR": cache}
                command = [sys.executable, *sys.argv, "--only", name]
                subprocess.run(command, env=os.environ | environment, check=False)
        if done := finished().get(name):
            print_row(name, *(done[column] for column in columns))
            speedups.append(done["speedup"])
        else:
            print_row(name, "failed")
    if speedups:
        print_summary(f"Over {len(speedups)} of {len(args.models)} models", speedups)
    return len(speedups) < len(args.models)


if __name__ == "__main__":
    sys.exit(main())
