load("//tools/bazel:cuda.bzl", "cuda_library")

package(default_testonly = True)

cc_test(
    name = "faults_test",
    size = "large",
    srcs = glob(
        ["*_test.cc"],
        exclude = ["device_test.cc"],
    ) + glob(
        ["*.h"],
        exclude = ["wild_write.h"],
    ),
    data = ["//tests/soak"],
    # Its threads wait for each other by spinning, which takes seconds on a busy machine.
    env = {"OPENBLAS_NUM_THREADS": "1"},
    deps = ["//tests/e2e:served"],
)

cuda_library(
    name = "wild_write",
    srcs = ["wild_write.cu"],
    hdrs = ["wild_write.h"],
)

cc_test(
    name = "device_test",
    srcs = ["device_test.cc"],
    tags = [
        "exclusive",  # It takes all of a GPU's memory.
        "gpu",
    ],
    deps = [
        ":wild_write",
        "//tests/e2e:served",
    ],
)
