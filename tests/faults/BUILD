package(default_testonly = True)

cc_test(
    name = "faults_test",
    size = "large",
    srcs = glob(["*_test.cc"]),
    deps = ["//tests/e2e:served"],
)
