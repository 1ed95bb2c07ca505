cc_library(
    name = "streak",
    hdrs = ["streak.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["@conda//:absl"],
)

cc_library(
    name = "rpc",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["streak.h"],
    ),
    visibility = [
        "//server:__pkg__",
        "//server/inference:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":streak",
        "//proto:wire",
        "//server/batch:scheduler",
        "//server/batch:staging_pool",
        "//server/batch:watchdog",
        "//server/metrics",
        "//server/store:weight_cache",
        "//tensor:promotion",
        "@conda//:nvtx",
    ],
)
