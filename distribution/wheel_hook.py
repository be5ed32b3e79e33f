"""Has `./dev` build the native part of the wheel, for the Python that asks for it."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The glibc is that of the sysroot in environment.yml.
PLATFORM = "manylinux_2_34_x86_64"


class NativePart(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("Grapnel has no editable install: use `pip install .`")
        self.folder = tempfile.TemporaryDirectory()
        # pip isolates a build through PYTHONPATH, which must not reach the environment's Python.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment["GRAPNEL_PYTHON_INCLUDE"] = sysconfig.get_path("include")
        flags = shlex.split(os.environ.get("GRAPNEL_BUILD_FLAGS", ""))
        command = ["bash", "dev", "wheel-files", self.folder.name, *flags]
        subprocess.run(command, cwd=self.root, env=environment, check=True)
        build_data["force_include"][self.folder.name] = "grapnel"
        python = f"cp{sys.version_info.major}{sys.version_info.minor}"
        build_data.update(pure_python=False, tag=f"{python}-{python}{sys.abiflags}-{PLATFORM}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
