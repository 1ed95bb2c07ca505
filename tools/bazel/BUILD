exports_files(["conda.BUILD"])

# For a program's `malloc`. glibc returns large freed buffers to the kernel, which halves gRPC's bandwidth.
cc_library(
    name = "mimalloc",
    srcs = ["mimalloc.cc"],
    linkopts = ["-lmimalloc"],
    visibility = ["//visibility:public"],
    alwayslink = True,
)
