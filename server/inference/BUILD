cc_library(
    name = "inference",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//server:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto:inference",
        "//server/rpc",
    ],
)
