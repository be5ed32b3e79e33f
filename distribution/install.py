"""Lays out what Bazel built, as an installation or as the native part of the wheel."""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from isolate import ENVIRONMENT, isolate

ROOT = Path(__file__).parents[1]
BUILT = ROOT / "bazel-bin"
LIBRARIES = ("grapnel", "grapnel_cost")
# The packages whose headers or static libraries are compiled into Grapnel.
COMPILED_IN = (
    "cli11",
    "cpu_features",
    "libboost-headers",
    "nanobind",
    "nlohmann_json",
    "onnxruntime-cpp",
)
PROVIDER = "libgrapnel_onnxruntime.so"


def copy_cuda_licences(folder: Path) -> None:
    """`./dev` sets the variables for a CUDA build. A toolkit made of wheels has a text for each."""
    if "GRAPNEL_CUDA_HOME" not in os.environ:
        return
    toolkit, frontend = (
        Path(os.environ["GRAPNEL_CUDA_HOME"]),
        Path(os.environ["GRAPNEL_CUDNN_FRONTEND"]),
    )
    texts = {
        "cudnn-frontend": frontend.glob("*.dist-info/licenses/*"),
        "cuda-runtime": [
            *toolkit.glob("EULA.txt"),
            *toolkit.glob("dist-info/nvidia_cuda_runtime-*/licenses/*"),
        ],
        "cub": toolkit.glob("dist-info/nvidia_cuda_cccl-*/licenses/*"),
    }
    for name, paths in texts.items():
        for path in paths:
            (folder / name).mkdir(exist_ok=True)
            shutil.copyfile(path, folder / name / path.name)


def copy_licences(bundled: set[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for name in ("LICENSE", "NOTICE"):
        shutil.copyfile(ROOT / name, folder / name)
    copy_cuda_licences(folder)
    files = {str(path.relative_to(ENVIRONMENT)) for path in bundled}
    # No package has these: GCC's hold only the exception to its licence, and Protobuf
    # contains another project.
    shutil.copytree(ROOT / "distribution/licences", folder, dirs_exist_ok=True)
    unclaimed = set(files)
    for record in (ENVIRONMENT / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if package["name"] not in COMPILED_IN and not files & set(package["files"]):
            continue
        # GCC's packages install theirs, and the others leave them in the package cache.
        places = {ENVIRONMENT / name for name in package["files"] if "share/licenses/" in name}
        cached = Path(package["extracted_package_dir"], "info/licenses")
        folders = list(filter(Path.is_dir, {cached, *(place.parent for place in places)}))
        if not any(any(texts.iterdir()) for texts in folders):
            raise FileNotFoundError(
                f"{package['name']} is bundled, but has no licence text in {cached}"
            )
        for texts in folders:
            shutil.copytree(texts, folder / package["name"], dirs_exist_ok=True)
        unclaimed -= set(package["files"])
    if unclaimed:
        raise FileNotFoundError(f"no package gives a licence for {', '.join(sorted(unclaimed))}")


def lay_out_installation(prefix: Path) -> None:
    programs = {
        prefix / "bin/grapnel": BUILT / "cli/grapnel",
        prefix / "lib" / PROVIDER: BUILT / "providers/onnxruntime" / PROVIDER,
    }
    for name in LIBRARIES:
        programs[prefix / f"lib/lib{name}.so.2"] = BUILT / f"library/lib{name}.so.2"
    copy_licences(isolate(programs, prefix / "lib"), prefix / "share/licenses/grapnel")
    shutil.copytree(ROOT / "include/grapnel", prefix / "include/grapnel")
    header = (ROOT / "include/grapnel/c_api.h").read_text()
    version = re.findall(r'GRAPNEL_VERSION "(.*)"', header)[0]

    def fill(template: str, destination: str, name: str = "") -> None:
        text = (ROOT / "distribution" / template).read_text()
        (prefix / destination).parent.mkdir(parents=True, exist_ok=True)
        (prefix / destination).write_text(
            text.replace("@VERSION@", version).replace("@NAME@", name)
        )

    for name in LIBRARIES:
        (prefix / f"lib/lib{name}.so").symlink_to(f"lib{name}.so.2")
        fill("library.pc", f"lib/pkgconfig/{name}.pc", name)
    for template in ("grapnel-config.cmake", "grapnel-config-version.cmake"):
        fill(template, f"lib/cmake/grapnel/{template}")


def lay_out_wheel(package: Path) -> None:
    native, extension = package / "_native", package / "_core.so"
    programs = {
        native / "bin/grapnel": BUILT / "cli/grapnel",
        native / "lib/libgrapnel.so.2": BUILT / "library/libgrapnel.so.2",
        native / "lib" / PROVIDER: BUILT / "providers/onnxruntime" / PROVIDER,
        extension: BUILT / "python/_core.so",
    }
    # NVIDIA's wheels, which PyTorch also brings, put cuDNN, cuBLASLt and the runtime there.
    neighbours = [package.parent / "nvidia" / name / "lib" for name in ("cudnn", "cu13")]
    copy_licences(isolate(programs, native / "lib", neighbours), native / "licenses")
    subprocess.run(["patchelf", "--add-needed", "libgrapnel.so.2", extension], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--wheel", action="store_true")
    args = parser.parse_args()
    try:
        args.prefix.mkdir(parents=True, exist_ok=True)
        # Files are moved into place, so programs that have the old ones open go on.
        with tempfile.TemporaryDirectory(dir=args.prefix, prefix=".grapnel-") as folder:
            (lay_out_wheel if args.wheel else lay_out_installation)(Path(folder))
            for file in [path for path in Path(folder).rglob("*") if not path.is_dir()]:
                destination = args.prefix / file.relative_to(folder)
                destination.parent.mkdir(parents=True, exist_ok=True)
                file.replace(destination)
    except OSError as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
