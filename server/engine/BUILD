package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "engine",
    hdrs = [
        "engine.h",
        "product.h",
    ],
    deps = [
        "//tensor:matrix",
        "@conda//:absl",
    ],
)

cc_library(
    name = "cpu",
    srcs = [
        "cpu_engine.cc",
        "cpu_product.cc",
        "cpu_product.h",
        "cpu_rows.h",
    ],
    hdrs = ["cpu_engine.h"],
    deps = [
        ":engine",
        "//tensor:activation_math",
        "//tensor:array",
        "@conda//:openblas",
    ],
)

cc_library(
    name = "cuda",
    srcs = [
        "cuda_engine.cc",
        "cuda_lane.cc",
        "cuda_lane.h",
    ],
    hdrs = ["cuda_engine.h"],
    deps = [
        ":engine",
        "//kernels",
    ],
)
