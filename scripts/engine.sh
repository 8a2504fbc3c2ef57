#!/usr/bin/env bash
# A current Docker engine for the tests, with the containerd image store, buildx and Compose. It runs in
# namespaces of its own, beside the machine's engine. `up` needs what scripts/ci-tools.sh exports.
#
#   engine.sh up DIR                    start it, and print export lines for eval
#   engine.sh run DIR COMMAND...        run a command as on the engine's machine
#   engine.sh run-socket DIR COMMAND... run it outside, through a Unix socket, as with Colima
#   engine.sh run-tls DIR COMMAND...    run it outside, through TCP and TLS, as with Docker-in-Docker
#   engine.sh down DIR                  end it, and remove everything but DIR/engine-logs
#
# Outside, the engine cannot see TMPDIR, and its published ports are at $DOCKERLANES_TEST_ENGINE_ADDRESS.
set -euo pipefail

if ! [[ ($# == 2 && $1 =~ ^(up|down)$ || $# -gt 2 && $1 =~ ^run(-socket|-tls)?$) && $EUID == 0 ]]; then
    echo "usage, as root: engine.sh up|down DIR, or engine.sh run|run-socket|run-tls DIR COMMAND..." >&2
    exit 1
fi
# shellcheck source=scripts/namespaces.sh
. "$(dirname "$(realpath "$0")")/namespaces.sh" engine "$2"

# Each DIR gets its own link, on four addresses of the range reserved for network tests.
id=${cgroup: -8}
link=lanes$id
subnet=198.18.$((16#${id:0:2}))
last=$((16#${id:2:2} & 252))
address=$subnet.$((last + 2))

start() {
    local files=${DOCKERLANES_TEST_ENGINE_FILES:?see scripts/ci-tools.sh}
    need "$files/usr/sbin/dockerd" ip iptables openssl runc slirp4netns
    launch "$files" "$link" "$subnet.$((last + 1))" "$address"
    wait_until test -S "$state/docker.sock"
    wait_until "$state/bin/docker" --host "unix://$state/docker.sock" version
    trap - EXIT
}

up() {
    is_running || start
    printf 'export DOCKERLANES_TEST_ENGINE=%q\n' "$dir"
}

use_client() {
    is_running || fail "no engine runs in $dir"
    unset DOCKER_HOST DOCKER_CONTEXT DOCKER_TLS_VERIFY DOCKER_CERT_PATH
    export PATH=$state/bin:$PATH DOCKER_CONFIG=$state/client
    export DOCKERLANES_TEST_BUILDX=$state/client/cli-plugins/docker-buildx
}

# The default socket is replaced, so that a command which drops its environment still finds this engine.
run() {
    use_client
    # shellcheck disable=SC2016 # The inner shell fills these in.
    exec nsenter --net="/proc/$(init_pid)/root/run/netns/engine" unshare --mount sh -ec \
        'mount -t tmpfs -o mode=755 tmpfs /run; ln -s "$0" /run/docker.sock; exec "$@"' "$state/docker.sock" "$@"
}

run_outside() {
    use_client
    exec env TMPDIR="$state/tmp" DOCKERLANES_TEST_ENGINE_ADDRESS="$address" "$@"
}

run_socket() {
    run_outside DOCKER_HOST="unix://$state/docker.sock" "$@"
}

run_tls() {
    run_outside DOCKER_HOST="tcp://$address:2376" DOCKER_TLS_VERIFY=1 DOCKER_CERT_PATH="$state/tls" "$@"
}

# The link would go with its namespace, but only some time after the last command in it has ended.
down() {
    ip link delete "$link" 2>/dev/null || true
    tear_down
}

"${1/-/_}" "${@:3}"
