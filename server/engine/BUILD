package(default_visibility = [
    "//server:__pkg__",
    "//tests:__subpackages__",
])

cc_library(
    name = "engine",
    hdrs = [
        "engine.h",
        "product.h",
    ],
    visibility = [
        "//server/batch:__pkg__",
        "//server/store:__pkg__",
    ],
    deps = [
        "//tensor:matrix",
        "@conda//:absl",
    ],
)

cc_library(
    name = "cpu",
    srcs = glob(["cpu_*.cc"]),
    hdrs = glob(["cpu_*.h"]),
    # Nothing reads the floating-point exceptions, and keeping them exact stops loops with a choice from being vectorised.
    copts = ["-fno-trapping-math"],
    deps = [
        ":engine",
        "//tensor:activation_math",
        "//tensor:array",
        "@conda//:openblas",
    ],
)

cc_library(
    name = "cuda",
    srcs = glob(["cuda_*.cc"]),
    hdrs = glob(["cuda_*.h"]),
    deps = [
        ":engine",
        "//kernels",
    ],
)
