"""A CUDA installation and wheel, as far as a host without a card can try them. It needs nvcc."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from command import EXAMPLE, ROOT, USER_ENVIRONMENT, succeed

WITHOUT_CARD = USER_ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": ""}


def asks_for_a_card(*command, **environment):
    """What it prints, having failed for want of a card and not of a CUDA build."""
    done = subprocess.run(
        command, capture_output=True, text=True, check=False, env=WITHOUT_CARD | environment
    )
    assert done.returncode == 1
    reasons = ("NVIDIA driver", "no CUDA-capable device")
    assert any(reason in done.stderr for reason in reasons), done.stderr[-2000:]
    return done.stderr


def test_an_installation_runs_on_the_cpu_and_asks_for_a_card(tmp_path):
    succeed(ROOT / "dev", "install", tmp_path, "--config=cuda")
    run = [tmp_path / "bin/grapnel", "run", EXAMPLE]
    succeed(*run, env=WITHOUT_CARD)
    asks_for_a_card(*run, "--device=cuda")
    assert any((tmp_path / "share/licenses/grapnel/cudnn-frontend").iterdir())


def test_a_wheel_finds_cudnn_in_the_wheel_beside_it(tmp_path):
    pip, site = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "site"
    building = os.environ | {"GRAPNEL_BUILD_FLAGS": "--config=cuda"}
    succeed(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, env=building)
    succeed(*pip, "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl"))
    toolkit = Path(shutil.which("nvcc")).resolve().parents[1]
    (site / "nvidia/cudnn").mkdir(parents=True)
    (site / "nvidia/cudnn/lib").symlink_to(toolkit / "lib64")

    script = f"import grapnel; grapnel.Session({str(EXAMPLE)!r}, device='cuda')"
    trace = asks_for_a_card(sys.executable, "-c", script, PYTHONPATH=str(site), LD_DEBUG="libs")
    loaded = [line for line in trace.splitlines() if "calling init:" in line]
    assert any(line.endswith("nvidia/cudnn/lib/libcudnn.so.9") for line in loaded)
