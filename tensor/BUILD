package(default_visibility = ["//visibility:public"])

cc_library(
    name = "matrix",
    hdrs = [
        "dtype.h",
        "matrix.h",
    ],
)

cc_library(
    name = "convert",
    srcs = ["convert.cc"],
    hdrs = ["convert.h"],
    deps = [":matrix"],
)
