"""The command line, for the tests that compare it with other runtimes."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
GRAPNEL = ROOT / "bazel-bin/cli/grapnel"
SHARED = ROOT.parent / "shared/data"
EXAMPLE = ROOT / "examples/residual_block.pbtxt"
# Without the build environment.
USER_ENVIRONMENT = {
    name: value for name, value in os.environ.items() if name not in ("CC", "CONDA_PREFIX")
} | {"PATH": os.environ.get("GRAPNEL_USER_PATH", os.defpath)}


def succeed(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def attempt(*arguments):
    return subprocess.run(
        [GRAPNEL, *map(str, arguments)], capture_output=True, text=True, check=False, timeout=300
    )


def grapnel(*arguments):
    done = attempt(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"notes": done.stderr}


def feed_flags(feeds, folder):
    for i, value in enumerate(feeds.values()):
        np.save(folder / f"x{i}.npy", value)
    return [f"--feed={name}={folder}/x{i}.npy" for i, name in enumerate(feeds)]


def fetch_flags(names, folder):
    return [f"--fetch={name}={folder}/y{i}.npy" for i, name in enumerate(names)]


def fetched(names, folder):
    return [np.load(folder / f"y{i}.npy") for i in range(len(names))]


def run(model, feeds, names, folder, *flags):
    grapnel("run", model, *feed_flags(feeds, folder), *fetch_flags(names, folder), *flags)
    return fetched(names, folder)


def scales_of(values):
    """For each element, the largest of those like it. A sentinel is like no ordinary value."""
    magnitudes = np.nan_to_num(np.abs(values.astype(np.float64)), posinf=0)
    ordered = np.sort(magnitudes[magnitudes > 0])
    scales = np.maximum(magnitudes, np.clip(magnitudes.max(initial=0), 1e-6, 1))
    for group in np.split(ordered, 1 + np.flatnonzero(ordered[1:] > 128 * ordered[:-1])):
        if group.size:
            # Far below a group of many sizes, a few elements are its own sums that cancelled.
            takes_lower = group[-1] > 16 * group[0] and 16 * np.sum(ordered < group[0]) < group.size
            belongs = ((magnitudes >= group[0]) | takes_lower) & (magnitudes <= group[-1])
            scales = np.maximum(scales, belongs * min(group[-1], 16 * np.median(group)))
    return scales


def assert_close(actual, expected, tolerance=1e-4):
    for got, want in zip(map(np.asarray, actual), map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want)
            continue
        scales = scales_of(want)
        np.testing.assert_allclose(got / scales, want / scales, rtol=0, atol=tolerance)
