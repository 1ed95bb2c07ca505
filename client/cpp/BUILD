cc_library(
    name = "client",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//proto:wire",
        "//tensor:array",
        "//tensor:model",
        "//tensor:promotion",
    ],
)
