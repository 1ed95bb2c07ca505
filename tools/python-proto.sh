#!/usr/bin/env bash
# Writes the Python package's descriptor of gemm.proto, and its type stubs, into a directory. They are committed, so
# that pip needs no protoc. Called by `./run lint`.
set -euo pipefail

out=$1
stubs=$(mktemp -d)
trap 'rm -r "$stubs"' EXIT
protoc -Iproto --descriptor_set_out="$out/gemm.binpb" --pyi_out="$stubs" gemmserve/v1/gemm.proto
cp "$stubs/gemmserve/v1/gemm_pb2.pyi" "$out/_pb.pyi"
