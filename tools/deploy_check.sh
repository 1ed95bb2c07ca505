#!/usr/bin/env bash
# Checks deploy/ without a container engine or a cluster. The first use installs what it needs in the user's cache.
#
# usage: tools/deploy_check.sh [--fix] [PYTEST ARGS]    --fix first writes the dashboard's JSON anew
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=tools/toolchain.sh
source tools/toolchain.sh

# Prints the directory of promtool. conda-forge has none, so Debian's package is unpacked, and not installed: that would
# need root and start a service.
debian_promtool() {
  local directory=$cache/promtool
  [[ -x $directory/promtool ]] || (
    command -v apt-get >/dev/null || die "put promtool on PATH"
    echo "run: installing promtool in $directory" >&2
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work" && mkdir -p lists/partial "$directory"
    apt=(apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)")
    # A third party's repository may fail to update. Before Debian 13, promtool is part of prometheus.
    "${apt[@]}" update >&2
    "${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus >&2
    dpkg-deb --extract ./*.deb . && mv usr/bin/promtool "$directory/"
  ) || die "could not install promtool"
  echo "$directory"
}

python=(tools/python.sh --with tools/deploy-requirements.txt)
if [[ ${1:-} == --fix ]]; then
  shift
  dashboard=$("${python[@]}" python deploy/grafana/dashboard.py)
  echo "$dashboard" >deploy/helm/monitoring/dashboard.json
fi

programs=$(environment tools/deploy_env.yml)/bin
command -v promtool >/dev/null || programs+=:$(debian_promtool)
./run bazel build --ui_event_filters=-info --noshow_progress --show_result=0 //server:gemmserve //client/cli:gemmctl
PATH=$PWD/bazel-bin/server:$PWD/bazel-bin/client/cli:$programs:$PATH \
  exec "${python[@]}" pytest -q tests/deploy --ignore tests/deploy/image_test.py "$@"
