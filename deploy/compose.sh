#!/usr/bin/env bash
# Runs `docker compose` on this directory's stack, after making any secret that is missing.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
files=(--file "$here/compose.yaml")
case ${1:-} in
  --cpu)
    files+=(--file "$here/compose.cpu.yaml")
    shift
    ;;
  -h | --help)
    cat <<END
usage: $0 [--cpu] [COMPOSE ARGS]
Without COMPOSE ARGS, builds and starts gemmserve, Prometheus and Grafana. With them, such as "logs" or "down", it is
docker compose. --cpu serves without a GPU.
END
    exit
    ;;
esac

# Compose mounts a secret with the owner and mode that it has here, and each container has its own user. So the files
# are readable by all, and it is the directory that keeps the host's other users out.
install -d -m 0700 "$here/secrets"
for name in token admin-token grafana-password; do
  secret=$here/secrets/$name
  [[ -s $secret ]] || od -An -v -N24 -w24 -tx1 /dev/urandom | tr -d ' ' >"$secret"
  chmod 0644 "$secret"
done

(($# == 0)) || exec docker compose "${files[@]}" "$@"
docker compose "${files[@]}" up --detach --wait
cat <<END
gemmserve   $(docker compose "${files[@]}" port gemmserve 50051), with $here/secrets/token or admin-token
Prometheus  http://$(docker compose "${files[@]}" port prometheus 9090)
Grafana     http://$(docker compose "${files[@]}" port grafana 3000), as admin with $here/secrets/grafana-password
END
