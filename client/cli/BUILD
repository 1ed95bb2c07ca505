cc_binary(
    name = "gemmctl",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    malloc = "@conda//:mimalloc",
    visibility = ["//visibility:public"],
    deps = [
        "//client/cpp:client",
        "//client/load",
    ],
)
