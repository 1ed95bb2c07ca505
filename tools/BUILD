filegroup(
    name = "toolchain",
    srcs = [
        "env/build.yml",
        "toolchain.sh",
    ],
    visibility = ["//tests:__subpackages__"],
)
