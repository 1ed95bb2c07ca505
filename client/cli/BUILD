cc_binary(
    name = "gemmctl",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    # Starting is mostly the search for symbols, in this order. These have nearly all, and Abseil's 80 libraries few.
    linkopts = ["-Wl,--push-state,--no-as-needed,-lgrpc,-lprotobuf,-lgrpc++,-lstdc++,-lcrypto,-lc,--pop-state"],
    malloc = "//tools/bazel:mimalloc",
    visibility = ["//visibility:public"],
    deps = [
        "//client/cpp:client",
        "//client/load",
    ],
)
