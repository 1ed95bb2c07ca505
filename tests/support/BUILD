load("//tools/bazel:cuda.bzl", "cuda_library")

package(
    default_testonly = True,
    default_visibility = [
        "//bench:__subpackages__",
        "//tests:__subpackages__",
    ],
)

cc_library(
    name = "error_bound",
    hdrs = [
        "error_bound.h",
        "layer_oracle.h",
    ],
    deps = ["//tensor:matrix"],
)

cc_library(
    name = "elements",
    hdrs = ["elements.h"],
    deps = ["//tensor:convert"],
)

cuda_library(
    name = "device_oracle",
    srcs = ["device_oracle.cu"],
    hdrs = ["device_oracle.h"],
    deps = [":error_bound"],
)

cc_library(
    name = "device_matrix",
    srcs = ["device_matrix.cc"],
    hdrs = ["device_matrix.h"],
    deps = [
        ":device_oracle",
        ":elements",
        "//kernels",
    ],
)

cc_library(
    name = "gpu",
    hdrs = ["gpu.h"],
    deps = [
        "@conda//:cudart",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "process",
    srcs = ["process.cc"],
    hdrs = ["process.h"],
    deps = ["//tensor:file"],
)

cc_library(
    name = "arrays",
    srcs = ["arrays.cc"],
    hdrs = ["arrays.h"],
    deps = [
        ":elements",
        ":error_bound",
        "//tensor:array",
        "@conda//:gtest",
    ],
)

cc_test(
    name = "error_bound_test",
    srcs = ["error_bound_test.cc"],
    deps = [":arrays"],
)
