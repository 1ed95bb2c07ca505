package(default_visibility = [
    "//server/metrics:__pkg__",
    "//server/rpc:__pkg__",
    "//tests:__subpackages__",
])

cc_library(
    name = "job",
    hdrs = ["job.h"],
    deps = ["//server/engine"],
)

cc_library(
    name = "staging_pool",
    srcs = ["staging_pool.cc"],
    hdrs = ["staging_pool.h"],
    deps = [":job"],
)

cc_library(
    name = "scheduler",
    srcs = [
        "batcher.cc",
        "scheduler.cc",
        "stacking.cc",
    ],
    hdrs = [
        "batcher.h",
        "scheduler.h",
        "stacking.h",
    ],
    deps = [":job"],
)

cc_library(
    name = "watchdog",
    srcs = [
        "watchdog.cc",
        "watched_engine.cc",
    ],
    hdrs = [
        "watchdog.h",
        "watched_engine.h",
    ],
    deps = ["//server/engine"],
)
