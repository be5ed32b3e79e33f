"""Runs one ONNX model in Grapnel and in its peers. As a program, it prints a peer's peak memory."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common.measure import GRAPNEL, Rounds, Sample

Arrays = dict[str, Any]
Runner = Callable[[Arrays], list[Any]]
Timer = Callable[[float], float]  # From seconds to spend, to a median in ms.


def grapnel(*arguments: str | Path, cache: Path | None = None) -> Any:
    """`cache` stands in for the user's cache folder, and so decides which profile is found."""
    env = os.environ | {"XDG_CACHE_HOME": str(cache)} if cache else None
    done = subprocess.run([GRAPNEL, *arguments, "--json"], capture_output=True, text=True, env=env)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def feed_flags(feeds: Arrays, folder: Path) -> list[str]:
    for i, value in enumerate(feeds.values()):
        np.save(folder / f"x{i}.npy", value)
    return [f"--feed={name}={folder}/x{i}.npy" for i, name in enumerate(feeds)]


def grapnel_outputs(model: Path, names: Sequence[str], folder: Path, *flags: str) -> list[Any]:
    grapnel("run", model, *flags, *(f"--fetch={y}={folder}/y{i}.npy" for i, y in enumerate(names)))
    return [np.load(folder / f"y{i}.npy") for i in range(len(names))]


def in_onnxruntime(model: Path, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Its threads otherwise keep spinning while the next runner is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options)
    return lambda feeds: session.run(None, feeds)


def in_openvino(model: Path, threads: int, like: Arrays, in_bf16: bool = False) -> Runner:
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(value.shape) for name, value in like.items()})
    precision = "bf16" if in_bf16 else "f32"
    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).values())


def timer_of(run: Callable[[], object]) -> Timer:
    def median_ms(seconds: float) -> float:
        run()
        times: list[float] = []
        while len(times) < 2 or sum(times) < seconds:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return 1e3 * statistics.median(times)

    return median_ms


def peer_timers(peers: Mapping[str, Runner], feeds: Arrays) -> dict[str, Timer]:
    return {name: timer_of(partial(run, feeds)) for name, run in peers.items()}


def grapnel_timer(model: Path, *flags: str) -> Timer:
    return lambda seconds: (
        float(grapnel("bench", model, *flags, f"--seconds={seconds}", "--runs=2")["median_us"])
        / 1e3
    )


def take_turns(timers: Mapping[str, Timer], rounds: int, seconds: float) -> Rounds:
    samples: dict[str, list[Sample]] = {name: [] for name in timers}
    for index in range(rounds):
        for name in list(timers)[:: -1 if index % 2 else 1]:
            samples[name].append(Sample(timers[name](seconds), 0, {}))
    return Rounds(samples)


def rms_error(actual: Any, expected: Any) -> float:
    return float(np.sqrt(np.mean((actual - expected) ** 2)))


def largest_error(actual: Sequence[Any], expected: Sequence[Any]) -> float:
    """As a share of each output's largest magnitude."""
    if any(a.shape != b.shape for a, b in zip(actual, expected, strict=True)):
        return np.inf
    return max(
        float(np.abs(a - b).max() / np.abs(b).max()) for a, b in zip(actual, expected, strict=True)
    )


if __name__ == "__main__":
    peer, path, given = sys.argv[1], Path(sys.argv[2]), dict(np.load(sys.argv[3]))
    (in_openvino(path, 2, given) if peer == "OpenVINO" else in_onnxruntime(path, 2))(given)
    print("{}")
