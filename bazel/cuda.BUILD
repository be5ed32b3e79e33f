load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

exports_files(["nvcc"])

cc_library(
    name = "headers",
    hdrs = glob(
        [
            "include/*.h",
            "include/*.hpp",
            "include/crt/**",
            "include/nv/**",
        ],
        allow_empty = True,
    ),
    includes = ["include"],
)

# The runtime is static and loads the driver when first used, so a program starts without one.
cc_library(
    name = "runtime",
    linkopts = [
        "%{root}/lib64/libcudart_static.a",
        "-Wl,-rpath,%{root}/lib64",
        "-ldl",
        "-lrt",
        "-lpthread",
    ],
    deps = [":headers"],
)

# Names the toolkit's libcuda that does nothing, with which cuDNN builds engines without a driver.
cc_library(
    name = "stub_driver",
    defines = ['GRAPNEL_STUB_DRIVER=\\"%{root}/lib64/stubs/libcuda.so\\"'],
)

cc_library(
    name = "cudnn_frontend",
    hdrs = glob(
        ["frontend/**/*.h"],
        allow_empty = True,
    ),
    defines = [
        "CUDNN_FRONTEND_SKIP_JSON_LIB",
        "NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING",
    ],
    includes = ["frontend"],
    deps = [":runtime"],
)
