#!/usr/bin/env bash
# Prints the kernel and service tables. Usage: tables.sh PROGRAM_DIRECTORY [--plot FILE.svg]
set -euo pipefail

programs=$1
shift
echo "$(nvidia-smi --id=0 --query-gpu=name,driver_version --format=csv,noheader), $(nproc) CPU cores"
echo
"$programs/bench/kernels/kernel_bench"
echo
"$programs/bench/service/service_bench" "$@"
