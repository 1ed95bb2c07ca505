cc_library(
    name = "work",
    srcs = ["work.cc"],
    hdrs = ["work.h"],
    deps = [
        "//tensor:matrix",
        "@conda//:absl",
    ],
)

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
        ":work",
        "//tests/support:device_matrix",
        "//tests/support:process",
        "@conda//:cublas",
    ],
)

cc_binary(
    name = "fit_costs",
    srcs = ["fit_costs.cc"],
    deps = [
        ":work",
        "//kernels:plan",
    ],
)
