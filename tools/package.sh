#!/usr/bin/env bash
# Writes an archive of programs and the shared libraries that they need, which runs from wherever it is unpacked.
# Called by `./run package` and `./run gpu-bundle`.
set -euo pipefail

# Copies the programs $2... to the same paths under $1, and their libraries to $1/lib. cuBLAS is left to the host.
install_programs() {
  local root=$1 pair source target library
  shift
  mkdir -p "$root/lib"
  for pair in "$@"; do
    source=${pair%%=*} target=$root/${pair#*=}
    install -D --strip "$source" "$target"
    patchelf --force-rpath --set-rpath "\$ORIGIN/$(realpath --relative-to="$(dirname "$target")" "$root/lib")" "$target"
    ldd "$source" | awk -v env="$GEMMSERVE_BUILD_ENV" 'index($3, env) == 1 && $1 !~ /cublas/ { print $3 }'
  done | sort -u | while read -r library; do
    install --strip "$library" "$root/lib/"
  done
}

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p dist

if [[ $1 == package ]]; then
  name=gemmserve archive=dist/gemmserve-linux-x86_64.tar.gz
  bazel build //server:gemmserve //client/cli:gemmctl //client/sdk:gemmserve-cpp
  install -m 644 bazel-bin/client/sdk/gemmserve-cpp.tar.gz dist/gemmserve-cpp-linux-x86_64.tar.gz
  install_programs "$stage/$name" bazel-bin/server/gemmserve=bin/gemmserve bazel-bin/client/cli/gemmctl=bin/gemmctl
  cp -r README.md CHANGELOG.md docs proto/gemmserve/v1/gemm.proto "$stage/$name/"
else
  name=gemmserve-gpu-bundle archive=dist/gemmserve-gpu-bundle.tar.xz
  # Programs keep the paths that they have under bazel-bin, where tests and benchmarks look for each other.
  mapfile -t targets < <(bazel query 'kind(cc_binary, //...) + attr(tags, gpu, kind(cc_test, //...))')
  bazel build "${targets[@]}"
  programs=()
  for target in "${targets[@]}"; do
    path=${target#//}
    programs+=("bazel-bin/${path/://}=${path/://}")
  done
  install_programs "$stage/$name" "${programs[@]}"
  install tools/bundle.sh "$stage/$name/run"
  install bench/tables.sh "$stage/$name/bench/"
  cp --parents examples/check.py docs/examples.md "$stage/$name/"
fi
# The programs have much code in common, which a large dictionary finds even at a quick setting.
XZ_OPT=--lzma2=preset=1,dict=64MiB tar -C "$stage" --auto-compress -cf "$archive" "$name"
echo "$archive"
