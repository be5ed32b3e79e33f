"""The wheel's `run_on_card`, over a library whose card is emulated and reaches all memory."""

import sys
from pathlib import Path

from command import ROOT, USER_ENVIRONMENT, succeed


def test_tensors_pass_through_dlpack(site):
    succeed(ROOT / "dev", "bazel", "build", "//tests:libgrapnel_emulated.so")
    library = ROOT / "bazel-bin/tests/libgrapnel_emulated.so"
    environment = USER_ENVIRONMENT | {"PYTHONPATH": str(site), "LD_PRELOAD": str(library)}
    succeed(sys.executable, Path(__file__).with_name("card_tensors.py"), env=environment)
