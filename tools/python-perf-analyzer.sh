#!/usr/bin/env bash
# Runs NVIDIA's perf_analyzer from PyPI, unchanged, on a glibc of its own. pip gives a host whose glibc is older than
# 2.38 an empty placeholder instead.
set -euo pipefail

tools=$(dirname "$(readlink -f "$0")")
# shellcheck source=tools/toolchain.sh
source "$tools/toolchain.sh"

version=2.60.0
prefix=$(environment "$tools/python-perf-analyzer.yml")
base=$(environment "$tools/python.yml")
site=$prefix/perf-analyzer-$version
program=$site/perf_analyzer/bin/perf_analyzer
[[ -e $program ]] || UV_CACHE_DIR=$cache/uv "$base/bin/uv" pip install --quiet --python "$base/bin/python" \
  --python-platform x86_64-manylinux_2_38 --target "$site" "perf-analyzer==$version"

glibc=$prefix/x86_64-conda-linux-gnu/sysroot/lib64
exec "$glibc/ld-linux-x86-64.so.2" --library-path "$glibc:$prefix/lib" "$program" "$@"
