cc_binary(
    name = "kernel_bench",
    testonly = True,
    srcs = [
        "contest.cc",
        "contest.h",
        "layer_contest.cc",
        "layer_contest.h",
        "main.cc",
        "peer.cc",
        "peer.h",
        "timer.cc",
        "timer.h",
    ],
    deps = [
        "//tests/support:device_matrix",
        "//tests/support:process",
        "@conda//:cublas",
    ],
)
