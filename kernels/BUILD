load("//tools/bazel:cuda.bzl", "HOPPER", "cuda_library")

package(default_visibility = ["//tests/kernels:__pkg__"])

cc_library(
    name = "task",
    hdrs = [
        "entries.h",
        "packed.h",
        "task.h",
        "tiles.h",
    ],
    deps = [
        "//tensor:matrix",
        "@conda//:cudart",
    ],
)

cc_library(
    name = "epilogue",
    hdrs = [
        "device_math.cuh",
        "epilogue.cuh",
        "full_range.cuh",
        "split.cuh",
        "store_fragments.cuh",
    ],
    deps = [":task"],
)

cuda_library(
    name = "helpers",
    srcs = [
        "copy.cu",
        "ffma.cu",
        "pack.cu",
        "reduce.cu",
    ],
    deps = [":epilogue"],
)

cuda_library(
    name = "sm80",
    srcs = glob(["sm80/*.cu"]),
    hdrs = glob(["sm80/*.cuh"]),
    deps = [":epilogue"],
)

cuda_library(
    name = "sm90",
    srcs = glob(["sm90/*.cu"]),
    hdrs = glob(["sm90/*.cuh"]),
    targets = HOPPER,
    deps = [
        ":epilogue",
        ":sm80",
    ],
)

cc_library(
    name = "plan",
    srcs = [
        "cost.cc",
        "plan.cc",
        "tiling.cc",
    ],
    hdrs = [
        "cost.h",
        "plan.h",
        "problem.h",
        "summation.h",
        "tiling.h",
    ],
    deps = [
        ":task",
        "@conda//:absl",
    ],
)

cc_library(
    name = "kernels",
    srcs = [
        "copy.cc",
        "gemm.cc",
        "launcher.h",
        "runtime.cc",
        "tensor_map.cc",
        "tensor_map.h",
    ],
    hdrs = [
        "copy.h",
        "gemm.h",
        "runtime.h",
    ],
    visibility = [
        "//bench:__subpackages__",
        "//server/engine:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":helpers",
        ":plan",
        ":sm80",
        ":sm90",
    ],
)
