#!/usr/bin/env bash
# usage: tools/sanitize.sh [address|thread]
# Runs the end-to-end tests under AddressSanitizer and UBSan, and the concurrent core under ThreadSanitizer.
set -euo pipefail
cd "$(dirname "$0")/.."

case ${1:-all} in
  address)
    ./run test --config=asan //tests/e2e:e2e_test //tests/faults:faults_test //tests/fuzz:replay_test \
      //tests/server:server_test
    ;;
  thread) ./run test --config=tsan //tests/server:server_test ;;
  all) tools/sanitize.sh thread && tools/sanitize.sh address ;;
  *) sed -n 's/^# usage/usage/p' tools/sanitize.sh >&2 && exit 2 ;;
esac
