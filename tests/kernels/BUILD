cc_test(
    name = "gpu_test",
    srcs = [
        "copy_test.cc",
        "edges_test.cc",
        "fixture.cc",
        "fixture.h",
        "invariance_test.cc",
        "large_test.cc",
        "layers_test.cc",
        "tilings_test.cc",
    ],
    tags = ["gpu"],
    deps = [
        "//kernels:task",
        "//tests/support:device_matrix",
        "//tests/support:gpu",
    ],
)

cc_test(
    name = "plan_test",
    srcs = ["plan_test.cc"],
    deps = [
        "//kernels:plan",
        "@conda//:gtest",
    ],
)
