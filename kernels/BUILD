load("//tools/bazel:cuda.bzl", "HOPPER", "cuda_library")

package(default_visibility = ["//tests/kernels:__pkg__"])

cc_library(
    name = "task",
    hdrs = [
        "entries.h",
        "packed.h",
        "row_entries.h",
        "task.h",
        "tiles.h",
    ],
    deps = [
        "//tensor:matrix",
        "@conda//:cudart",
    ],
)

cc_library(
    name = "device_math",
    hdrs = [
        "device_math.cuh",
        "pack.cuh",
        "split.cuh",
    ],
    deps = [":task"],
)

cc_library(
    name = "epilogue",
    hdrs = [
        "epilogue.cuh",
        "finish.cuh",
        "full_range.cuh",
        "slabs.cuh",
        "store_fragments.cuh",
    ],
    deps = [
        ":device_math",
        "//tensor:activation_math",
    ],
)

cuda_library(
    name = "helpers",
    srcs = [
        "copy.cu",
        "normalize.cu",
        "pack.cu",
        "select.cu",
    ],
    deps = [":device_math"],
)

cuda_library(
    name = "cuda_cores",
    srcs = [
        "dot.cu",
        "reduce.cu",
        "shallow.cu",
    ],
    hdrs = ["plain.cuh"],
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
        "few_rows_cost.cc",
        "plain_cost.cc",
        "plan.cc",
        "tiling.cc",
    ],
    hdrs = [
        "cost.h",
        "cost_model.h",
        "plan.h",
        "problem.h",
        "summation.h",
        "tiling.h",
    ],
    visibility = [
        "//bench/kernels:__pkg__",
        "//tests/kernels:__pkg__",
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
        "layers.cc",
        "runtime.cc",
        "tensor_map.cc",
        "tensor_map.h",
    ],
    hdrs = [
        "copy.h",
        "gemm.h",
        "layers.h",
        "runtime.h",
    ],
    visibility = [
        "//bench:__subpackages__",
        "//server/engine:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":cuda_cores",
        ":helpers",
        ":plan",
        ":sm80",
        ":sm90",
    ],
)
