cc_binary(
    name = "gemmctl",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    malloc = "//tools/bazel:mimalloc",
    visibility = ["//visibility:public"],
    deps = [
        "//client/cpp:client",
        "//client/load",
    ],
)
