#!/usr/bin/env bash
# Runs the tests, and counts them. Called by `./run test`.
set -euo pipefail

started=$(mktemp)
report=$(mktemp)
trap 'rm "$started" "$report"' EXIT
status=0
bazel test --keep_going "${@:-//...}" || status=$?
# These run the server that Bazel has just built.
(($#)) || tools/python.sh pytest --quiet --junit-xml="$report" || status=$?

count() {
  find bazel-testlogs/ -name test.xml -newer "$started" -exec cat {} + | grep -cE "$1" || true
}
pytest_count() {
  grep -oP "<testsuite [^>]* $1=\"\\K\\d+" "$report" || echo 0
}
all=$(count '<testcase ')
skipped=$(count '<testcase .* result="skipped"')
passed=$(count '<testcase .* result="completed".*/>$')
failed=$((all - skipped - passed + $(pytest_count failures) + $(pytest_count errors)))
skipped=$((skipped + $(pytest_count skipped)))
passed=$((all + $(pytest_count tests) - skipped - failed))
# What did not build has failed too.
((status == 0 || failed > 0)) || failed=1
echo "$passed passed, $failed failed, $skipped skipped"
exit "$status"
