# The environment's compiler already searches its include/ and lib/, so most targets only name libraries.
load(":env.bzl", "LIBS")

package(default_visibility = ["//visibility:public"])

exports_files([
    "curl",
    "grpcurl",
])

cc_library(
    name = "absl",
    linkopts = [flag for flag in LIBS["grpc++"] + LIBS["protobuf"] if flag.startswith("-labsl_")] + LIBS["absl_status_macros"] + ["-pthread"],
)

cc_library(
    name = "grpc",
    linkopts = LIBS["grpc++"] + LIBS["protobuf"],
)

cc_library(
    name = "grpc_reflection",
    linkopts = ["-lgrpc++_reflection"],
    deps = [":grpc"],
)

cc_library(
    name = "openssl",
    linkopts = [
        "-lssl",
        "-lcrypto",
    ],
)

cc_library(
    name = "prometheus",
    linkopts = LIBS["prometheus-cpp-pull"],
)

cc_library(
    name = "openblas",
    linkopts = LIBS["openblas"],
)

cc_library(
    name = "gtest",
    testonly = True,
    linkopts = LIBS["gmock_main"],
)

cc_library(
    name = "cudart",
    hdrs = glob(
        ["cuda/**"],
        exclude = ["cuda/cccl/**"],
    ),
    includes = ["cuda"],
    linkopts = [
        "-lcudart_static",
        "-ldl",
        "-lrt",
        "-pthread",
    ],
)

cc_library(
    name = "cublas",
    linkopts = [
        "-lcublas",
        "-lcublasLt",
    ],
    deps = [":cudart"],
)

cc_library(
    name = "utf8",
    linkopts = ["-lutf8_validity"],
)

cc_library(
    name = "nvtx",
    hdrs = glob(["cuda/nvtx3/**"]),
    includes = ["cuda"],
    linkopts = ["-ldl"],
)
