#!/usr/bin/env bash
# Builds the programs, runs the commands of docs/examples.md, and checks their results. It downloads GPT-2.
#
# usage: examples/check.sh [--device DEVICE] [--checkpoint FILE]
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "$0")")")
"$root/run" bazel build --ui_event_filters=-info --show_result=0 //server:gemmserve //client/cli:gemmctl
exec "$root/tools/python.sh" --with "$root/examples/requirements.txt" python "$root/examples/check.py" "$root/bazel-bin" "$@"
