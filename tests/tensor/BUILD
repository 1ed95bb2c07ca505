cc_test(
    name = "tensor_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//tensor:promotion",
        "//tests/support:arrays",
        "//tests/support:process",
    ],
)
