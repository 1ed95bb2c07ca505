#!/usr/bin/env bash
# Runs the tests, and counts them. Called by `./run test`.
set -euo pipefail

started=$(mktemp)
trap 'rm "$started"' EXIT
status=0
bazel test --keep_going "${@:-//...}" || status=$?

count() {
  find bazel-testlogs/ -name test.xml -newer "$started" -exec cat {} + | grep -cE "$1" || true
}
all=$(count '<testcase ')
skipped=$(count '<testcase .* result="skipped"')
passed=$(count '<testcase .* result="completed".*/>$')
failed=$((all - skipped - passed))
# What did not build has failed too.
((status == 0 || failed > 0)) || failed=1
echo "$passed passed, $failed failed, $skipped skipped"
exit "$status"
