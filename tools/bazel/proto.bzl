"""Generates C++ messages and gRPC stubs with the environment's protoc."""

load("@conda//:env.bzl", "PREFIX")

def cc_grpc_library(name, src, **kwargs):
    """A cc_library of the messages and services in `src`, a .proto file that imports no other.

    Args:
      name: The library's name.
      src: The file, by the path under which C++ includes its headers.
      **kwargs: For cc_library.
    """
    stem = src.removesuffix(".proto")
    sources = [stem + ".pb.cc", stem + ".grpc.pb.cc"]
    headers = [stem + ".pb.h", stem + ".grpc.pb.h"]
    native.genrule(
        name = name + "_sources",
        srcs = [src],
        outs = sources + headers,
        cmd = " ".join([
            "root=$<; root=$${root%" + src + "};",
            PREFIX + "/bin/protoc -I$$root --cpp_out=$(RULEDIR) --grpc_out=$(RULEDIR)",
            "--plugin=protoc-gen-grpc=" + PREFIX + "/bin/grpc_cpp_plugin $<",
        ]),
    )
    native.cc_library(
        name = name,
        srcs = sources,
        hdrs = headers,
        copts = ["-w"],
        includes = ["."],
        deps = ["@conda//:grpc"],
        **kwargs
    )
