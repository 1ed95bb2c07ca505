#!/usr/bin/env bash
# Builds deploy/Dockerfile from source as localhost/gemmserve, and serves requests from it. It needs root, but neither a
# container engine nor a registry: the base is made from Debian's packages, unless BASE names an image.
#
# usage: tools/deploy_image.sh [FLAGS FOR BUILDAH BUILD]
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=tools/toolchain.sh
source tools/toolchain.sh

((EUID == 0)) || die "this needs root"
hash buildah debootstrap ip ps || die "install them first: apt-get install buildah debootstrap iproute2 procps"
export BUILDAH_ISOLATION=chroot STORAGE_DRIVER=vfs BUILDAH_FORMAT=docker # The OCI format has no health check.

# Makes the image $1 like debian:trixie-slim.
bootstrap() (
  container=$(buildah from scratch)
  trap 'buildah rm "$container" >/dev/null' EXIT
  root=$(buildah mount "$container")
  echo "run: making $1" >&2
  debootstrap --variant=minbase trixie "$root" >/dev/null
  rm -rf "$root"/var/cache/apt/* "$root"/var/lib/apt/lists/* "$root"/usr/share/{doc,info,locale,man}/*
  buildah commit --quiet "$container" "$1"
)

if [[ -z ${BASE:-} ]]; then
  BASE=localhost/gemmserve-base
  buildah inspect --type image "$BASE" &>/dev/null || bootstrap "$BASE"
fi

# The build gets this host's micromamba and its own certificate authorities, neither of which reaches the image.
lent=(--volume /usr/local/share/ca-certificates:/usr/local/share/ca-certificates:ro)
if micromamba=$(command -v micromamba); then lent+=(--volume "$micromamba:/usr/local/sbin/micromamba:ro"); fi
buildah build --file deploy/Dockerfile --build-arg BASE="$BASE" --tag localhost/gemmserve "${lent[@]}" "$@" .

# The tests get a network and mounts of their own, where the image can listen as it does in a container.
python=(tools/python.sh --with tools/deploy-requirements.txt)
"${python[@]}" true
unshare --net --mount sh -c 'ip link set lo up && exec "$@"' sh "${python[@]}" pytest -q -rP tests/deploy/image_test.py
