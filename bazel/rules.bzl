"""Rules for protobuf messages, for compiling many sources as one, and for what is installed."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

def proto_cc_library(name, src, imports = [], **kwargs):
    """Compiles one .proto file with the environment's protoc. `imports` names others like it."""
    stem = src.removesuffix(".proto")
    native.genrule(
        name = name + "_gen",
        srcs = [src] + [other + ".proto" for other in imports],
        outs = [stem + ".pb.h", stem + ".pb.cc"],
        tools = ["@deps//:bin/protoc"],
        cmd = "$(execpath @deps//:bin/protoc) -I. --cpp_out=$(BINDIR) $(execpath %s)" % src,
    )
    cc_library(
        name = name,
        srcs = [stem + ".pb.cc"],
        hdrs = [stem + ".pb.h"],
        deps = ["@deps//:protobuf"] + imports,
        **kwargs
    )

def _join(name, srcs):
    lines = [
        '#include "%s/%s"  // NOLINT(bugprone-suspicious-include)' % (native.package_name(), src)
        for src in srcs
        if src.endswith(".cc")
    ]
    native.genrule(
        name = name + "_join",
        outs = [name + ".joined.cc"],
        cmd = "cat > $@ <<'END'\n%s\nEND" % "\n".join(lines),
    )
    cc_library(name = name + "_sources", textual_hdrs = srcs, visibility = ["//visibility:private"])
    return [name + ".joined.cc"]

def joined_library(name, srcs, implementation_deps = [], **kwargs):
    """A cc_library compiled as one unit, in which the files' own helpers need distinct names.

    Most of a file's compile time goes to the templates that all of them instantiate.
    """
    cc_library(
        name = name,
        srcs = _join(name, srcs),
        implementation_deps = implementation_deps + [name + "_sources"],
        **kwargs
    )

def joined_test(name, srcs, deps, **kwargs):
    """The same for a cc_test."""
    cc_test(name = name, srcs = _join(name, srcs), deps = deps + [name + "_sources"], **kwargs)

# oneDNN would crash without SSE4.1 as it loads, before any code of ours could check. With this
# mark, glibc's loader refuses first and says why. Only GNU ld writes the mark, and that linker lacks
# the --start-lib that Bazel would pass.
def installed_binary(name, linkopts = [], **kwargs):
    """A cc_binary that processors before x86-64-v2 refuse to load."""
    cc_binary(
        name = name,
        features = ["-supports_start_end_lib"],
        linkopts = linkopts + ["-fuse-ld=bfd", "-Wl,-z,x86-64-v2"],
        **kwargs
    )
