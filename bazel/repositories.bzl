"""Exposes the conda prefix as a Bazel repository."""

_INCLUDES = ["CLI", "absl", "boost", "gmock", "google", "gtest", "hwy", "nlohmann", "oneapi", "utf8_range.h", "utf8_validity.h"]

def _prefix_impl(ctx):
    prefix = ctx.getenv("CONDA_PREFIX")
    if not prefix:
        fail("CONDA_PREFIX is unset: build through ./dev")
    ctx.watch(prefix + "/conda-meta/history")  # Refetch when packages change.
    for name in _INCLUDES:
        ctx.symlink(prefix + "/include/" + name, "include/" + name)
    for tool in ["protoc", "clang-tidy"]:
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
