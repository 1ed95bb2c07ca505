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
    tests/client/layers_test --gtest_brief=1 "$@"
    tests/faults/device_test --gtest_brief=1 "$@"
    ;;
  examples) cd "$caller" && exec python3 "$root/examples/check.py" "$root" --device cuda "$@" ;;
  sanitize)
    # Only the kernels of namespace gemmserve::kernels are watched, since the tests' oracle would take most of the time.
    sanitize() { compute-sanitizer --error-exitcode=1 --kernel-name kns=9gemmserve7kernels --tool "$@" --gtest_brief=1; }
    sanitize memcheck tests/kernels/gpu_test --gtest_filter='*EveryKernel*:*Random*:*CopyTest*:*TinyF32*:*LayersTest*-*/ada'
    sanitize memcheck tests/e2e/e2e_test --gtest_filter='*ConformanceTest*/cuda:*MainJobTest*/cuda:*TopKTest*/cuda'
    for tool in synccheck racecheck; do
      sanitize "$tool" tests/kernels/gpu_test --gtest_filter='*EachKernelOnce*-*/ada'
      sanitize "$tool" tests/e2e/e2e_test --gtest_filter='*RowsAreNormalised*/cuda:*RequestsWithDifferentK*/cuda:*ScoresThatRise*/cuda'
    done
    ;;
  soak) exec tests/soak/soak --device cuda "$@" ;;
  bench) cd "$caller" && exec "$root/bench/tables.sh" "$root" "$@" ;;
  *)
    echo "usage: ./run test [GTEST_FLAGS] | examples [--checkpoint FILE] | sanitize | soak [--seconds N] | bench [--plot FILE.svg]" >&2
    exit 2
    ;;
esac
