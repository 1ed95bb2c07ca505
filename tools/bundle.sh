#!/usr/bin/env bash
# The `run` of the GPU bundle, for a host that has a GPU and no toolchain.
set -euo pipefail

caller=$PWD
cd "$(dirname "$(readlink -f "$0")")"
root=$PWD
export GEMMSERVE_REQUIRE_GPU=1
command=${1:-}
shift || true
case $command in
  test)
    tests/kernels/gpu_test --gtest_brief=1 "$@"
    tests/e2e/e2e_test --gtest_brief=1 "$@"
    ;;
  sanitize)
    # These cover every compiled kernel. The tests that are left out only repeat them, or take gigabytes.
    sanitize() { compute-sanitizer --error-exitcode=1 --tool "$@" --gtest_brief=1; }
    sanitize memcheck tests/kernels/gpu_test --gtest_filter='-*LargeTest*:*Thousands*:*/ada'
    sanitize memcheck tests/e2e/e2e_test --gtest_filter='*ConformanceTest*/cuda'
    for tool in racecheck synccheck; do
      sanitize "$tool" tests/kernels/gpu_test --gtest_filter='*EveryKernel*:*CopyTest*-*/ada'
    done
    ;;
  bench) cd "$caller" && exec "$root/bench/tables.sh" "$root" "$@" ;;
  *)
    echo "usage: ./run test [GTEST_FLAGS] | sanitize | bench [--plot FILE.svg]" >&2
    exit 2
    ;;
esac
