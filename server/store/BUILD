package(default_visibility = [
    "//server/rpc:__pkg__",
    "//tests:__subpackages__",
])

cc_library(
    name = "store",
    srcs = [
        "space.cc",
        "store.cc",
        "stored_file.cc",
        "unfinished.cc",
        "unfinished.h",
    ],
    hdrs = [
        "space.h",
        "store.h",
        "stored_file.h",
    ],
    deps = [
        "//tensor:model",
        "@conda//:utf8",
    ],
)

cc_library(
    name = "weight_cache",
    srcs = ["weight_cache.cc"],
    hdrs = ["weight_cache.h"],
    deps = [
        ":store",
        "//server/engine",
    ],
)
