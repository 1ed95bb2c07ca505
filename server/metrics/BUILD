cc_library(
    name = "metrics",
    srcs = ["metrics.cc"],
    hdrs = ["metrics.h"],
    visibility = ["//server:__subpackages__"],
    deps = [
        "//server/batch:scheduler",
        "@conda//:prometheus",
    ],
)
