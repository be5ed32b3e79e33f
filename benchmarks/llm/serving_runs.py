"""Published runs of language models, as the questions that `grapnel capacity` would be asked."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.llm.configs import Row, config_of, read_table

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

FIRST_TOKEN, PER_TOKEN, DURATION = range(3)
SERVERS = ["vllm", "trtllm", "sglang"]  # In the order of serving/schedule/engine.h.


@dataclass(frozen=True)
class Run:
    table: str
    model: str
    card: str
    server: str
    parallel: str
    input_tokens: int
    output_tokens: int
    measured_us: tuple[float, float, float]  # NaN where that time was not measured.
    batch: int = 0
    concurrency: int = 0
    precision: str = "bf16"
    fp8_blocks: bool = False  # The checkpoint's own quantization.
    is_unmixed: bool = False  # Its steps either read prompts or decoded.


def lengths_of(row: Row) -> tuple[int, int]:
    return int(row["input_len"]), int(row["output_len"])


def card_of(row: Row) -> str:
    return {"a100": "a100-sxm"}.get(row["device"], row["device"].removesuffix("_sxm"))


def serving_run(row: Row) -> Run:
    layout = f"tp={row['tp']}" + (f",ep={row['moe_ep']}" if row["moe_ep"] not in ("", "1") else "")
    in_blocks = row["gemm_quant"] == "fp8_block"
    return Run(
        *("serving", row["model"], card_of(row), row["backend"], layout),
        *lengths_of(row),
        (float(row["first_token_us"]), float(row["per_token_us"]), np.nan),
        concurrency=int(row["concurrency"]),
        precision="bf16" if in_blocks else row["precision"] or "bf16",
        fp8_blocks=in_blocks,
        # This is not recorded. Their first tokens take half the time of all the clients' prompts,
        # which shows that the clients stayed in one convoy.
        is_unmixed=row["backend"] == "sglang" and row["version"].startswith("0.5.1."),
    )


def argonne_run(row: Row) -> Run:
    card = "a100-sxm-40gb" if row["device"] == "a100" else row["device"]
    return Run(
        *("argonne", row["model"], card, row["backend"], f"tp={row['gpus']}"),
        *lengths_of(row),
        (np.nan, np.nan, float(row["time_us"])),
        batch=int(row["batch"]),
        precision="fp16",
    )


def static_run(row: Row) -> Run:
    return Run(
        *("static", row["model"], card_of(row), "trtllm", f"tp={row['tp']}"),
        *lengths_of(row),
        (np.nan, np.nan, float(row["time_us"])),
        batch=int(row["batch"]),
        precision=row["precision"],
    )


def peak_run(row: Row, has_experts: bool) -> Run:
    cards, requests = row["tp"], int(row["requests"])
    layout = f"dp={cards},ep={cards}" if has_experts else f"tp={cards}"
    seconds = requests * int(row["output_len"]) / float(row["output_tokens_per_s"])
    return Run(
        *("peak", row["model"], card_of(row), "trtllm", layout),
        *lengths_of(row),
        (np.nan, np.nan, seconds * 1e6),
        batch=requests,
        precision=row["precision"],
    )


def is_impossible(run: Run) -> bool:
    """Twelve of Argonne's runs take far less for 2,048 tokens than the same runs do for 1,024. A
    step of 7B weights would last under 2 ms, so they must have stopped after their prompts."""
    return run.table == "argonne" and run.measured_us[DURATION] / run.output_tokens < 2000


def has_collapsed_routing(run: Run) -> bool:
    """Argonne's batches of Mixtral under TensorRT-LLM take less than reading all its experts once
    would, so their tokens must have gone to the same few. They are scored, but not fitted."""
    return (run.table, run.server) == ("argonne", "trtllm") and "mixtral" in run.model


def read_runs(folder: Path) -> list[Run]:
    mixtures = {row["model"] for row in read_table(folder / "models.csv") if row["experts"]}
    clean = [row for row in read_table(folder / "llm_serving_nvidia.csv") if not row["doubt"]]
    return [
        *map(serving_run, clean),
        *map(argonne_run, read_table(folder / "llm_static_argonne.csv")),
        *map(static_run, read_table(folder / "llm_static_trtllm.csv")),
        *(
            peak_run(row, row["model"] in mixtures)
            for row in read_table(folder / "llm_peak_trtllm.csv")
        ),
    ]


def write_config(run: Run, shapes: Row, scratch: Path) -> Path:
    config = config_of(shapes)
    if run.fp8_blocks:
        config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    path = scratch / f"{run.model}{'-fp8' * run.fp8_blocks}.json"
    if not path.exists():
        path.write_text(json.dumps(config))
    return path


def chip_of(run: Run) -> str:
    """An A100 is left out in both its sizes, and a GH200 with the H100 that is in it."""
    return {"a100-sxm-40gb": "a100-sxm", "gh200": "h100"}.get(run.card, run.card)


class Simulator:
    """A process of serving_simulator.cc. Its steps are priced only if `kept` has no prices yet.

    With `fits`, each card is priced from its data sheet and that folder's fit to the other cards.
    """

    def __init__(
        self, programs: Path, runs: Sequence[Run], data: Path, kept: Path, fits: Path | None = None
    ) -> None:
        kept.mkdir(parents=True, exist_ok=True)
        shapes = {row["model"]: row for row in read_table(data / "models.csv")}
        asked = [
            f'"{write_config(run, shapes[run.model], kept)}" {run.card} {run.precision}'
            f' {run.server} {run.parallel} "{fits / f"{chip_of(run)}.json" if fits else ""}"\n'
            for run in runs
        ]
        deployments = sorted(set(asked))
        engines, table = kept / "engines.txt", kept / "runs.txt"
        if not engines.exists():
            lines = "".join(deployments).encode()
            engines.write_bytes(subprocess.check_output(programs / "serving_prices", input=lines))
        table.write_text(
            "".join(
                f"{deployments.index(line)} {SERVERS.index(run.server)} {run.input_tokens}"
                f" {run.output_tokens} {run.batch} {run.concurrency}\n"
                for line, run in zip(asked, runs, strict=True)
            )
        )
        self._unmixed = np.array([run.is_unmixed for run in runs], int)
        self._process = subprocess.Popen(
            [programs / "serving_simulator", engines, table],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def times(self, chosen: Flags, constants: Floats | None = None, as_run: bool = False) -> Floats:
        """Three times for each chosen run, by the built-in constants unless others are given.

        The server has its default settings, unless `as_run` asks for what is known of the run's.
        """
        assert self._process.stdin and self._process.stdout
        digits = "".join(map(str, chosen * (1 + as_run * self._unmixed)))
        numbers: list[float] = [] if constants is None else list(constants.ravel())
        print(digits, *numbers, file=self._process.stdin, flush=True)
        return np.array(self._process.stdout.readline().split(), float).reshape(chosen.sum(), 3)

    def close(self) -> None:
        self._process.communicate()
