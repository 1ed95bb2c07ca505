workspace(name = "gemmserve")

load("//tools/bazel:conda.bzl", "conda_repository")

# Bazel's own C++ set-up loads this name. A local stand-in keeps the build free of downloads.
local_repository(
    name = "rules_cc",
    path = "tools/bazel/rules_cc",
)

conda_repository(name = "conda")
