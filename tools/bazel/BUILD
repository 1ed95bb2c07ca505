exports_files(["conda.BUILD"])

# For a program's `malloc`. glibc returns large freed buffers to the kernel, which halves gRPC's bandwidth.
cc_library(
    name = "mimalloc",
    srcs = ["mimalloc.cc"],
    linkopts = ["-lmimalloc"],
    visibility = ["//visibility:public"],
    alwayslink = True,
)

# The `malloc` of --config=tsan, which is how a configuration adds a library to every program.
cc_library(
    name = "tsan_abseil",
    srcs = ["tsan_abseil.cc"],
    linkopts = ["-ldl"],
    visibility = ["//visibility:public"],
    deps = ["@conda//:absl"],
    alwayslink = True,
)
