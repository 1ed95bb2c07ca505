load("//tools/bazel:proto.bzl", "cc_grpc_library")

exports_files(
    ["gemmserve/v1/gemm.proto"],
    visibility = ["//bench:__subpackages__"],
)

cc_grpc_library(
    name = "gemm",
    src = "gemmserve/v1/gemm.proto",
)

cc_library(
    name = "wire",
    srcs = [
        "errors.cc",
        "wire.cc",
    ],
    hdrs = [
        "errors.h",
        "version.h",
        "wire.h",
    ],
    visibility = [
        "//bench:__subpackages__",
        "//client:__subpackages__",
        "//server:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":gemm",
        "//tensor:shape",
        "@conda//:absl",
        "@conda//:utf8",
    ],
)

cc_grpc_library(
    name = "health",
    src = "grpc/health/v1/health.proto",
    visibility = ["//server:__pkg__"],
    alwayslink = True,
)

cc_grpc_library(
    name = "inference",
    src = "inference/inference.proto",
    visibility = [
        "//bench:__subpackages__",
        "//client:__subpackages__",
        "//server/inference:__pkg__",
    ],
)
