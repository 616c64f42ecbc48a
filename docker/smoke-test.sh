#!/usr/bin/env bash
# Runs `docker compose up` twice on any engine, in a scratch copy of the project, and checks it.
set -euo pipefail

project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
export COMPOSE_PROJECT_NAME=intfedsv-smoke-$$
export PORT=${PORT:-18000}
clients=(client-{1..6})

finish() {
    status=$?
    [ "$status" = 0 ] || docker compose logs --tail 30
    docker compose run --rm --no-deps setup 'rm -rf runs/* runs/.[a-z]*' >/dev/null 2>&1 || true
    docker compose down --volumes --timeout 1 >/dev/null 2>&1
    rm -rf "$scratch"
    exit "$status"
}

check() {
    local claim=$1
    shift
    "$@" || { echo "FAILED: $claim" >&2; exit 1; }
    echo "ok: $claim"
}

inspect() { docker inspect --format "$2" "$(docker compose ps --all --quiet "$1")"; }
not() { ! "$@"; }
reaches() { inside "$1" "python -c \"import socket; socket.create_connection(('$2', 8000), 3)\""; }
exit_code() { docker wait "$(docker compose ps --all --quiet "$1")"; }
inside() { docker compose run --rm --no-deps -T --entrypoint sh "$1" -c "$2" 2>/dev/null; }

federate() {
    docker compose up --detach "$@"
    for service in server "${clients[@]}"; do
        check "$service exits 0" test "$(exit_code "$service")" = 0
    done
}

git -C "$project" ls-files -z --cached --others --exclude-standard |
    tar -C "$project" --null -T - -c | tar -C "$scratch" -x
cd "$scratch"
trap finish EXIT

federate --build
for service in server client-1 client-6; do
    check "$service is not root" test "$(inside "$service" 'id -u')" -gt 0
    check "$service holds one key" test "$(inside "$service" 'grep -rl PRIVATE /certs | wc -l')" = 1
done
for file in report.json report.csv report.html model.safetensors ledger.sqlite; do
    check "everyone can read runs/$file" test -n "$(find "runs/$file" -perm -444 -size +0)"
done
check "the report has six clients" test "$(grep -c '^client-' runs/report.csv)" = 6
check "the report is final" grep -q '"finished": true' runs/report.json
check "the page outlives the federation" curl -fsS -o /dev/null --noproxy '*' "http://127.0.0.1:$PORT/"
check "it is published on loopback only" test "$(docker compose port reports 8000)" = "127.0.0.1:$PORT"
page=$(inspect reports '{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}')
check "its own network reaches it" reaches reports "$page"
check "a client cannot reach it" not reaches client-1 "$page"

cp runs/report.csv first.csv
federate
check "a second up starts a new run" grep -q '"name": "run-2"' runs/report.json
check "the first run's report is kept" cmp first.csv runs/run-1/report.csv
check "the same seed gives the same report" cmp first.csv runs/run-2/report.csv
