cc_library(
    name = "metrics",
    srcs = ["metrics.cc"],
    hdrs = ["metrics.h"],
    visibility = ["//server/rpc:__pkg__"],
    deps = [
        "//server/batch:scheduler",
        "@conda//:prometheus",
    ],
)
