# Bazel and the linters. They live apart from build.yml because Bazel's package pins an older gRPC.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - bazel=7.7.1
  - buildifier
  - buf
  - curl
  - grpcurl
  - clang-tools=22
  - clang=22 # its headers, for clang-tidy
  - shellcheck
  - patchelf
