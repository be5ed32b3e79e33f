"""Makes programs independent of the build environment.

The libraries that they load are copied, and get new names for their files and for every symbol.
A process can then hold them beside any other Protobuf, Abseil, oneDNN, oneTBB or C++ runtime.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ENVIRONMENT = Path(os.environ["CONDA_PREFIX"]).resolve()
LINKER_MARKS = {"_init", "_fini", "_end", "_edata", "__bss_start"}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(program: Path) -> dict[str, Path]:
    found = re.findall(r"^\s*(\S+) => (/.*) \(0x", output_of("ldd", program), re.MULTILINE)
    return {
        name: Path(path).resolve()
        for name, path in found
        if Path(path).resolve().is_relative_to(ENVIRONMENT)
    }


def symbols_of(library: Path) -> set[str]:
    listing = output_of("nm", "--dynamic", "--defined-only", "--format=posix", library)
    rows = (line.split() for line in listing.splitlines())
    # Those of type A name versions.
    return {row[0].split("@")[0] for row in rows if row[1] != "A"} - LINKER_MARKS


def private_name(library: str) -> str:
    return "libgrapnel-" + library.removeprefix("lib")


def isolate(programs: Mapping[Path, Path], lib: Path, searched: Sequence[Path] = ()) -> set[Path]:
    """Copies each program from its value to its key, and has it look for libraries in `searched`
    too. Gives the libraries that were bundled."""
    private = lib / "grapnel"
    private.mkdir(parents=True)
    # One program may load another, which keeps its names.
    own = {destination.name for destination in programs}
    libraries = {
        name: path
        for source in programs.values()
        for name, path in libraries_of(source).items()
        if name not in own
    }

    def copy(destination: Path, source: Path) -> None:
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, destination)
        destination.chmod(0o755)
        output_of("strip", "--strip-unneeded", destination)
        flags = ["--set-soname", destination.name] if destination.parent == private else []
        for name in output_of("patchelf", "--print-needed", destination).split():
            flags += ["--replace-needed", name, private_name(name)] if name in libraries else []
        folders = (
            os.path.relpath(folder, destination.parent) for folder in (private, lib, *searched)
        )
        # Unlike RUNPATH, RPATH comes before LD_LIBRARY_PATH.
        flags += ["--force-rpath", "--set-rpath", ":".join(f"$ORIGIN/{x}" for x in folders)]
        output_of("patchelf", "--rename-dynamic-symbols", renames.name, destination)
        output_of("patchelf", *flags, destination)

    copies = {private / private_name(name): path for name, path in libraries.items()} | dict(
        programs
    )
    with tempfile.NamedTemporaryFile("w") as renames, ThreadPoolExecutor(os.cpu_count()) as pool:
        symbols = set[str]().union(*pool.map(symbols_of, libraries.values()))
        renames.writelines(f"{symbol} grapnel_private_{symbol}\n" for symbol in sorted(symbols))
        renames.flush()
        list(pool.map(copy, copies, copies.values()))
    return set(libraries.values())
