import json
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import onnxruntime
import pytest
from command import EXAMPLE, ROOT, USER_ENVIRONMENT, run, succeed


def as_user(*command, **options):
    return succeed(*command, env=USER_ENVIRONMENT | options.pop("env", {}), **options)


def test_nothing_is_loaded_from_the_checkout_or_the_environment(prefix):
    for program in (prefix / "bin/grapnel", *prefix.glob("lib/*.so")):
        for path in re.findall(r"=> (\S+)", as_user("ldd", program)):
            assert path.startswith((str(prefix), "/lib", "/usr/lib")), path
    for file in (prefix / "bin/grapnel", *prefix.rglob("*.so*")):
        assert os.environ["CONDA_PREFIX"] not in succeed("readelf", "--dynamic", file)
    assert "verified" in as_user(
        prefix / "bin/grapnel", "optimize", EXAMPLE, "-o", prefix.parent / "out.pb"
    )


def test_the_loader_is_told_to_refuse_older_processors(prefix):
    for file in (prefix / "bin/grapnel", prefix / "lib/libgrapnel.so"):
        assert "x86-64-v2" in succeed("readelf", "--notes", file)


def test_only_our_symbols_are_exported(prefix):
    provider = prefix / "lib/libgrapnel_onnxruntime.so"
    assert succeed("nm", "-DUj", provider).split() == ["CreateEpFactories", "ReleaseEpFactory"]
    for library in set(prefix.rglob("*.so*")) - {provider}:
        rows = [x.split() for x in succeed("nm", "-DUP", library).splitlines()]
        foreign = [
            name for name, kind, *_ in rows if kind != "A" and not name.startswith("grapnel_")
        ]
        assert not [name for name in foreign if not re.match("_(init|fini|end|edata|_bss)", name)]
    headers = [(prefix / "include/grapnel" / name).read_text() for name in ("c_api.h", "hosting.h")]
    declared = re.findall(r"\b(grapnel_\w+)\(", "".join(headers))
    for name in ("grapnel", "grapnel_cost"):
        assert set(succeed("nm", "-DUj", prefix / f"lib/lib{name}.so").split()) == set(declared)


def libraries_of(library):
    return " ".join(re.findall(r"(\S+) =>", as_user("ldd", library)))


def test_the_cost_library_has_no_onednn_onetbb_or_cuda(prefix):
    whole = libraries_of(prefix / "lib/libgrapnel.so")
    assert "libgrapnel-dnnl" in whole and "libgrapnel-tbb" in whole and "omp" not in whole
    assert not re.search("dnnl|tbb|cud", libraries_of(prefix / "lib/libgrapnel_cost.so"))


def test_the_libraries_have_the_names_that_programs_record(prefix):
    for name in ("libgrapnel.so", "libgrapnel_cost.so"):
        assert succeed("patchelf", "--print-soname", prefix / "lib" / name) == f"{name}.2\n"


def test_what_is_bundled_has_its_licence_and_its_notice(prefix):
    folder = prefix / "share/licenses/grapnel"
    notice = (folder / "NOTICE").read_text()
    # By package, its name in the notice.
    names = {
        "libabseil": "Abseil",
        "libboost-headers": "Boost",
        "libgcc": "GCC",
        "libstdcxx": "GCC",
        "libhwy": "Highway",
        "libprotobuf": "Protocol Buffers",
        "libzlib": "zlib",
        "nlohmann_json": "JSON",
        "onnxruntime-cpp": "ONNX Runtime",
    }
    packages = [path for path in folder.iterdir() if path.is_dir() and "cud" not in path.name]
    assert {"bzip2", "cpu_features", "libzip", "openssl", "tbb"} <= {x.name for x in packages}
    for package in packages:
        assert any(text.is_file() for text in package.rglob("*")), package
        assert names.get(package.name, package.name).lower() in notice.lower()


def test_the_bundled_libzip_reads_compressed_arrays(prefix, tmp_path):
    np.savez_compressed(tmp_path / "data.npz", wrong_name=np.ones((2, 3), "f"))
    model, data = ROOT / "tests/formats/encoder.onnx", f"--data={tmp_path}/data.npz"
    command = [prefix / "bin/grapnel", "quantize", model, data, "-o", tmp_path / "out.onnx"]
    done = subprocess.run(command, capture_output=True, text=True, env=USER_ENVIRONMENT)
    assert done.returncode == 1 and "wrong_name" in done.stderr, done.stderr


def test_the_cmake_example(prefix, tmp_path):
    source, cmake = (
        shutil.copytree(ROOT / "examples/plugins", tmp_path / "source"),
        shutil.which("cmake"),
    )
    flags = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wpedantic -Werror"
    as_user(cmake, "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", flags)
    as_user(cmake, "--build", tmp_path)
    lines = as_user(tmp_path / "plugins").splitlines()
    assert lines[:4] == ["input", "matmul+bias", "example.Softsign", "output"]
    assert lines[4].startswith("1000 rows: 16000 flops")
    assert lines[5:] == ["y = 0.8 -0.5", "y = 0.8 -0.5 0.75 -0.75"]


@pytest.mark.parametrize("library", ["grapnel", "grapnel_cost"])
def test_the_c_example(library, prefix, tmp_path):
    search = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = shlex.split(
        succeed("pkg-config", "--cflags", "--libs", library, env=os.environ | search)
    )
    source = shutil.copy(ROOT / "examples/c/run_model.c", tmp_path)
    as_user("cc", "-std=c99", "-Wall", "-Wpedantic", "-Werror", source, *flags, cwd=tmp_path)
    (expected,) = run(EXAMPLE, {"image": np.ones((1, 56, 56, 4), "f")}, ["output"], tmp_path)
    total = float(as_user(tmp_path / "a.out", EXAMPLE).split()[-1])
    assert total == pytest.approx(expected.sum(dtype=float), rel=1e-4)


def test_the_c_example_of_the_provider_in_the_oldest_onnx_runtime(prefix, tmp_path):
    oldest = os.environ["CONDA_PREFIX"]
    flags = [
        f"-isystem{oldest}/include/onnxruntime/core/session",
        f"{oldest}/lib/libonnxruntime.so",
    ]
    # The library finds its own C++ runtime, which may be newer than the system's.
    flags += [f"-Wl,-rpath,{oldest}/lib", "-Wl,--allow-shlib-undefined"]
    source, model = ROOT / "examples/c/onnxruntime.c", ROOT / "tests/formats/encoder.onnx"
    as_user("cc", "-std=c99", "-Wall", "-Werror", source, *flags, cwd=tmp_path)
    provider, report = prefix / "lib/libgrapnel_onnxruntime.so", tmp_path / "report.json"
    first = float(as_user(tmp_path / "a.out", provider, model, report).split()[-1])
    told = json.loads(report.read_text())
    assert told["taken"] and not told["left"]
    peer = onnxruntime.InferenceSession(model)
    shape = [size if isinstance(size, int) else 1 for size in peer.get_inputs()[0].shape]
    (expected,) = peer.run(None, {"x": np.resize(np.arange(7, dtype="f"), shape)})
    assert first == pytest.approx(expected.flat[0], rel=1e-4)


def test_another_bazel_repository_depends_on_ours(tmp_path):
    (tmp_path / "WORKSPACE").write_text(f"""
local_repository(name = "grapnel_source", path = "{ROOT}")
load("@grapnel_source//bazel:library.bzl", "grapnel_library")
grapnel_library(name = "grapnel")
""")
    (tmp_path / "BUILD").write_text(
        'cc_binary(name = "main", srcs = ["run_model.c"], deps = ["@grapnel"])'
    )
    shutil.copy(ROOT / "examples/c/run_model.c", tmp_path)
    # What would otherwise be downloaded.
    offline = [
        f"--override_repository={name}={ROOT}/bazel/offline"
        for name in ("rules_cc", "rules_license", "rules_java_builtin")
    ]
    root = f"--output_user_root={os.environ['CONDA_PREFIX']}/share/bazel"
    bazel = ["bazel-real", "--batch", root, f"--output_base={tmp_path}.output"]
    printed = succeed(
        *bazel, "run", "--noenable_bzlmod", *offline, "//:main", "--", EXAMPLE, cwd=tmp_path
    )
    assert "output sums to" in printed
