"""Runs the commands of the README and of each guide, on the model that they fetch."""

import os
import re
import sys

import pytest
from command import ROOT, USER_ENVIRONMENT, succeed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs/guides").glob("*.md"))]
# It needs PyTorch, so test_torch_libraries.py runs it.
PAGES.remove(ROOT / "docs/guides/pytorch.md")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("guides")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_its_commands_succeed(page, prefix, folder):
    text = page.read_text()
    for name, source in re.findall(r"Save this as `(\S+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        (folder / name).write_text(source)
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    assert blocks
    environment = USER_ENVIRONMENT | {
        "PREFIX": str(prefix),
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
    (folder / "bin").mkdir(exist_ok=True)
    python = folder / "bin/python"  # One that has NumPy.
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    environment["PATH"] = f"{prefix}/bin:{python.parent}:{environment['PATH']}:{os.environ['PATH']}"
    for block in blocks:
        succeed("bash", "-e", "-c", block, cwd=folder, env=environment)
