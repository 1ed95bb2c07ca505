load("@conda//:env.bzl", "PREFIX")

package(default_testonly = True)

cc_test(
    name = "layers_test",
    size = "large",
    srcs = ["layers_test.cc"],
    tags = ["gpu"],
    deps = [
        "//client/load",
        "//tests/e2e:served",
    ],
)

cc_test(
    name = "programs_test",
    size = "large",
    srcs = [
        "gemmctl_test.cc",
        "replicas_test.cc",
    ],
    deps = [
        "//client/load",
        "//tests/e2e:served",
    ],
)

cc_test(
    name = "sdk_test",
    size = "large",
    srcs = ["sdk_test.cc"],
    data = [
        "//:docs/clients.md",
        "//client/sdk:gemmserve-cpp",
    ],
    env = {"GEMMSERVE_BUILD_ENV": PREFIX},
    deps = ["//tests/e2e:served"],
)
