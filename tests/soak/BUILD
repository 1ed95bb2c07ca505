package(default_testonly = True)

cc_binary(
    name = "soak",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = ["//server:gemmserve"],
    malloc = "//tools/bazel:mimalloc",
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//client/cpp:client",
        "//client/load",
        "//tests/e2e:raw",
        "//tests/support:process",
    ],
)
