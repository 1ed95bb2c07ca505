cc_test(
    name = "wire_test",
    srcs = ["wire_test.cc"],
    deps = [
        "//proto:wire",
        "@conda//:gtest",
    ],
)
