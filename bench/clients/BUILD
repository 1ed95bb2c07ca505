cc_binary(
    name = "cpp_caller",
    testonly = True,
    srcs = ["cpp_caller.cc"],
    deps = ["//client/cpp:client"],
)
