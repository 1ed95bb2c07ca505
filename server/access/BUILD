cc_library(
    name = "access",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//server:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//tensor:file",
        "//tensor:text",
        "@conda//:grpc",
        "@conda//:openssl",
    ],
)
