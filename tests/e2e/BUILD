package(default_testonly = True)

cc_library(
    name = "raw",
    srcs = ["raw.cc"],
    hdrs = ["raw.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//proto:wire",
        "//tensor:file",
    ],
)

cc_library(
    name = "served",
    srcs = [
        "certificates.cc",
        "programs.cc",
        "served.cc",
    ],
    hdrs = [
        "certificates.h",
        "programs.h",
        "served.h",
    ],
    data = [
        "//client/cli:gemmctl",
        "//server:gemmserve",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":raw",
        "//client/cpp:client",
        "//server",
        "//server/engine:cpu",
        "//server/engine:cuda",
        "//tests/support:arrays",
        "//tests/support:gpu",
        "//tests/support:process",
        "@conda//:openssl",
    ],
)

cc_test(
    name = "e2e_test",
    size = "large",
    srcs = glob(
        ["*_test.cc"],
        exclude = ["tools_test.cc"],
    ),
    tags = ["gpu"],
    deps = [
        ":served",
        "//client/load",
        "//tests/support:device_matrix",
    ],
)

cc_test(
    name = "tools_test",
    srcs = ["tools_test.cc"],
    data = [
        "//:docs/api.md",
        "//tools:toolchain",
        "@conda//:curl",
        "@conda//:grpcurl",
    ],
    deps = [":served"],
)
