cc_library(
    name = "server",
    srcs = [
        "program.cc",
        "server.cc",
        "ticker.h",
        "transport.cc",
    ],
    hdrs = [
        "program.h",
        "server.h",
        "transport.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//proto:health",
        "//server/access",
        "//server/inference",
        "//server/rpc",
        "@conda//:grpc_reflection",
    ],
)

cc_binary(
    name = "gemmserve",
    srcs = ["main.cc"],
    malloc = "//tools/bazel:mimalloc",
    visibility = ["//visibility:public"],
    deps = [
        ":server",
        "//server/engine:cpu",
        "//server/engine:cuda",
        "//server/rpc",
    ],
)
