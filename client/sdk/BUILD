load(":sdk.bzl", "cc_sdk")

cc_sdk(
    name = "gemmserve-cpp",
    extras = [
        "gemmserve.pc",
        "//examples/cpp:search.cc",
    ],
    library = "//client/cpp:client",
    visibility = ["//tests/client:__pkg__"],
)
