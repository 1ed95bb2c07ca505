package(default_testonly = True)

cc_library(
    name = "targets",
    srcs = [
        "file_targets.cc",
        "request_targets.cc",
    ],
    hdrs = ["targets.h"],
    deps = [
        "//server/engine:cpu",
        "//server/inference",
        "//server/rpc",
        "//tensor:array",
        "//tensor:model",
        "//tests/support:process",
    ],
)

cc_test(
    name = "replay_test",
    srcs = ["replay_test.cc"],
    deps = [
        ":targets",
        "@conda//:gtest",
    ],
)
