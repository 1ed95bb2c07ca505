cc_library(
    name = "rpc",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//server:__pkg__",
        "//server/inference:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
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
