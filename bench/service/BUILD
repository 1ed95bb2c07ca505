load("//tools/bazel:proto.bzl", "cc_grpc_library")

package(default_testonly = True)

# The same contract with ordinary bytes fields.
genrule(
    name = "plain_proto",
    srcs = ["//proto:gemmserve/v1/gemm.proto"],
    outs = ["plain.proto"],
    cmd = "sed 's/ .ctype = CORD.//' $< > $@",
)

cc_grpc_library(
    name = "plain_messages",
    src = "plain.proto",
)

cc_binary(
    name = "plain_server",
    srcs = ["plain_server.cc"],
    malloc = "//tools/bazel:mimalloc",
    deps = [
        ":plain_messages",
        "//tensor:array",
        "@conda//:cublas",
    ],
)

cc_binary(
    name = "echo_server",
    srcs = ["echo_server.cc"],
    malloc = "//tools/bazel:mimalloc",
    deps = ["//proto:wire"],
)

cc_binary(
    name = "service_bench",
    srcs = [
        "main.cc",
        "plot.cc",
        "plot.h",
        "rig.cc",
        "rig.h",
    ],
    malloc = "//tools/bazel:mimalloc",
    deps = [
        "//client/load",
        "//kernels",
        "//tests/support:process",
    ],
)
