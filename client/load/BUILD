cc_library(
    name = "load",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//bench:__subpackages__",
        "//client/cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//client/cpp:client",
        "//proto:inference",
    ],
)
