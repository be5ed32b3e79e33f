"""Times the torch.compile backend beside Inductor with freezing, on stock models.

Weights are random, so nothing is downloaded. Each model gets a process of its own with an empty
Inductor cache. Grapnel compiles first, and so pays for warming Dynamo up.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.common.race import Rounds, call_timer
from benchmarks.common.report import Cell, Table
from benchmarks.common.runners import race_parser

TOKENS, TOLERANCE = 128, 1e-3
IMAGE_MODELS = ["resnet50", "mobilenetv2_100", "efficientnet_b0", "regnety_008"]
IMAGE_MODELS += ["convnext_tiny", "vit_small_patch16_224"]
TEXT_MODELS: dict[str, tuple[str, dict[str, int]]] = {
    "minilm": ("bert", {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}),
    "gpt2": ("gpt2", {"use_cache": False}),
}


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


def race(name: str, args: argparse.Namespace) -> list[Cell]:
    import torch

    torch.set_num_threads(args.threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    model, x = build(name, args.batch)

    def first_result(module: Any) -> Any:
        return module(x)[0] if name in TEXT_MODELS else module(x)

    expected, timers, seconds = first_result(model.eval()), {}, []
    for backend, options in (("grapnel", {"strict": True}), ("inductor", None)):
        compiled, start = (
            torch.compile(model, backend=backend, options=options),
            time.perf_counter(),
        )
        actual = first_result(compiled)
        seconds.append(time.perf_counter() - start)
        if not (actual - expected).norm() <= TOLERANCE * expected.norm():
            raise ValueError(f"{backend} is wrong on {name}")
        timers[backend] = call_timer(first_result, compiled)
    return [*Rounds(timers, args.rounds, args.seconds).result("grapnel", ["inductor"]), *seconds]


def main() -> None:
    parser = race_parser(__doc__, rounds=5, seconds=0.2)
    parser.add_argument("models", nargs="*", default=[*IMAGE_MODELS, *TEXT_MODELS], help="of timm")
    parser.add_argument("--batch", type=int, default=1)
    args = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with Table("Model", "Grapnel, ms", "Inductor", "Lead", "Compiling, s", "Inductor's") as table:
        for name in args.models:
            with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, spawn) as process:
                os.environ.update(TORCHINDUCTOR_FREEZING="1", TORCHINDUCTOR_CACHE_DIR=cache)
                table.add(name, *process.submit(race, name, args).result())


if __name__ == "__main__":
    main()
