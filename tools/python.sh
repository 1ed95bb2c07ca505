#!/usr/bin/env bash
# Runs a command in the pinned Python environment, which the first use installs in the user's cache.
# The command keeps the caller's directory, and imports gemmserve from this checkout.
#
# usage: tools/python.sh [--with REQUIREMENTS.txt]... COMMAND [ARGS]
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "$0")")")
# shellcheck source=tools/toolchain.sh
source "$root/tools/toolchain.sh"

requirements=("$root/tools/python-requirements.txt")
while [[ ${1:-} == --with ]]; do
  requirements+=("$2")
  shift 2
done

base=$(environment "$root/tools/python.yml")
venv=$cache/venv-$(cat "$root/tools/python.yml" "${requirements[@]}" | sha256sum | cut -c1-12)
(
  flock 9
  [[ -e $venv/.complete ]] && exit
  echo "run: installing Python packages in $venv" >&2
  export UV_CACHE_DIR=$cache/uv
  "$base/bin/uv" venv --quiet --no-project --clear --python "$base/bin/python" "$venv"
  "$base/bin/uv" pip install --quiet --python "$venv" "${requirements[@]/#/--requirement=}"
  touch "$venv/.complete"
) 9>"$venv.lock"

export PATH=$venv/bin:$PATH PYTHONPATH=$root/client/python${PYTHONPATH:+:$PYTHONPATH}
export PYTHONPYCACHEPREFIX=$cache/pycache
exec "$@"
