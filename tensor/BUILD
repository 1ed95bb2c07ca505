package(default_visibility = ["//visibility:public"])

cc_library(
    name = "matrix",
    hdrs = [
        "activation.h",
        "dtype.h",
        "matrix.h",
    ],
)

cc_library(
    name = "activation_math",
    hdrs = ["activation_math.h"],
    deps = [":matrix"],
)

cc_library(
    name = "shape",
    hdrs = ["shape.h"],
    deps = [
        ":matrix",
        "@conda//:absl",
    ],
)

cc_library(
    name = "convert",
    srcs = ["convert.cc"],
    hdrs = ["convert.h"],
    deps = [":matrix"],
)

cc_library(
    name = "text",
    hdrs = ["text.h"],
    deps = ["@conda//:absl"],
)

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = ["@conda//:absl"],
)

cc_library(
    name = "safetensors",
    srcs = [
        "format.cc",
        "safetensors.cc",
    ],
    hdrs = [
        "format.h",
        "safetensors.h",
    ],
    deps = [
        ":file",
        ":shape",
        ":text",
    ],
)

cc_library(
    name = "array",
    srcs = [
        "array.cc",
        "array_file.cc",
        "encoding.cc",
        "encoding.h",
        "npy.cc",
    ],
    hdrs = [
        "array.h",
        "array_file.h",
        "npy.h",
    ],
    deps = [
        ":convert",
        ":safetensors",
    ],
)

cc_library(
    name = "model",
    srcs = ["model.cc"],
    hdrs = ["model.h"],
    deps = [":safetensors"],
)

cc_library(
    name = "promotion",
    hdrs = ["promotion.h"],
    deps = [":matrix"],
)
