"""Exposes the conda prefix, the CUDA toolkit and Python as Bazel repositories."""

_INCLUDES = ["CLI", "absl", "boost", "cpu_features", "gmock", "google", "gtest", "hwy", "nlohmann", "oneapi", "onnxruntime", "utf8_range.h", "utf8_validity.h", "zip.h", "zipconf.h"]

def _prefix_impl(ctx):
    prefix = ctx.getenv("CONDA_PREFIX")
    if not prefix:
        fail("CONDA_PREFIX is unset: build through ./dev")
    ctx.watch(prefix + "/conda-meta/history")  # Refetch when packages change.
    for name in _INCLUDES:
        ctx.symlink(prefix + "/include/" + name, "include/" + name)
    for tool in ["protoc", "clang-22", "clang-tidy"]:
        ctx.symlink(prefix + "/bin/" + tool, "bin/" + tool)
    absl = sorted([
        "-l" + f.basename[3:-3]
        for f in ctx.path(prefix + "/lib").readdir()
        if f.basename.startswith("libabsl_") and f.basename.endswith(".so")
    ])
    ctx.template("BUILD.bazel", Label("//bazel:deps.BUILD"), {
        "%{prefix}": prefix,
        "%{absl}": " ".join(absl),
    })

prefix_repository = repository_rule(_prefix_impl, configure = True)

# Both variables are unset unless ./dev was given --config=cuda. The targets are then empty.
def _cuda_impl(ctx):
    root = ctx.getenv("GRAPNEL_CUDA_HOME", "")
    if root:
        ctx.symlink(root + "/include", "include")
        ctx.symlink(ctx.getenv("GRAPNEL_CUDNN_FRONTEND") + "/include", "frontend")

    # nvcc finds its profile through its own path, so it cannot be a symbolic link.
    ctx.file("nvcc", '#!/bin/sh\nexec "%s/bin/nvcc" "$@"\n' % root, executable = True)
    ctx.template("BUILD.bazel", Label("//bazel:cuda.BUILD"), {"%{root}": root})

cuda_repository = repository_rule(_cuda_impl, configure = True)

# The headers are those of the Python that asked for a wheel, or else the environment's.
def _python_impl(ctx):
    prefix = ctx.getenv("CONDA_PREFIX")
    headers = ctx.path(ctx.getenv("GRAPNEL_PYTHON_INCLUDE", prefix + "/include/python3.11"))
    if not headers.get_child("Python.h").exists:
        fail("%s has no Python.h: install Python's development headers" % headers)
    ctx.symlink(headers, "include")

    # Debian keeps one of them by architecture.
    by_architecture = "x86_64-linux-gnu/" + headers.basename
    if headers.dirname.get_child(by_architecture).exists:
        ctx.symlink(headers.dirname.get_child(by_architecture), "debian/" + by_architecture)
    ctx.symlink(prefix + "/lib/python3.11/site-packages/nanobind", "nanobind")
    ctx.symlink(Label("//bazel:python.BUILD"), "BUILD.bazel")

python_repository = repository_rule(_python_impl, configure = True)
