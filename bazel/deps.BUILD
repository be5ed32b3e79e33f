load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

exports_files([
    "bin/clang-22",
    "bin/clang-tidy",
    "bin/protoc",
])

cc_library(
    name = "prefix",
    includes = ["include"],
    linkopts = [
        "-L%{prefix}/lib",
        "-Wl,-rpath,%{prefix}/lib",
    ],
)

[cc_library(
    name = name,
    hdrs = glob(["include/" + h for h in hdrs]),
    linkopts = ["-Wl,--push-state,--as-needed " + libs + " -Wl,--pop-state"] if libs else [],
    deps = [":prefix"] + deps,
) for name, hdrs, libs, deps in [
    (
        "absl",
        ["absl/**"],
        "%{absl}",
        [],
    ),
    (
        "protobuf",
        [
            "google/**",
            "utf8_*.h",
        ],
        "-lprotobuf -lutf8_validity",
        [":absl"],
    ),
    (
        "boost_graph",
        ["boost/**"],
        "",
        [],
    ),
    (
        "onednn",
        ["oneapi/dnnl/**"],
        "-ldnnl",
        [],
    ),
    (
        "tbb",
        ["oneapi/tbb/**"],
        "-ltbb",
        [],
    ),
    (
        "cpu_features",
        ["cpu_features/**"],
        "-lcpu_features",
        [],
    ),
    (
        "zip",
        ["zip*.h"],
        "-lzip",
        [],
    ),
    (
        "onnxruntime_headers",
        ["onnxruntime/**"],
        "",
        [],
    ),
    (
        "onnxruntime",
        [],
        "-lonnxruntime",
        [":onnxruntime_headers"],
    ),
    (
        "gtest_main",
        [
            "gtest/**",
            "gmock/**",
        ],
        "-lgmock_main -lgmock -lgtest",
        [],
    ),
    (
        "cli11",
        ["CLI/**"],
        "",
        [],
    ),
    (
        "json",
        ["nlohmann/**"],
        "",
        [],
    ),
    (
        "hwy",
        ["hwy/**"],
        "-lhwy",
        [],
    ),
]]

# As ONNX Runtime's own releases lay them out.
cc_library(
    name = "onnxruntime_c_headers",
    includes = ["include/onnxruntime/core/session"],
    deps = [":onnxruntime_headers"],
)
