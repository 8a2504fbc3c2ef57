#!/usr/bin/env bash
# A one-node Kubernetes cluster and an image registry for the tests, on free loopback ports.
# Needs root and the programs that scripts/ci-tools.sh puts on PATH.
#
#   cluster.sh up DIR            start them, and print export lines for eval
#   cluster.sh restart-api DIR   kill the API server, and wait for its successor
#   cluster.sh down DIR          end them, and remove everything but DIR/cluster-logs
set -euo pipefail

if ! [[ $# == 2 && $1 =~ ^(up|down|restart-api)$ && $EUID == 0 ]]; then
    echo "usage, as root: cluster.sh up|down|restart-api DIR" >&2
    exit 1
fi
# shellcheck source=scripts/namespaces.sh
. "$(dirname "$(realpath "$0")")/namespaces.sh" cluster "$2"

admin() {
    kubectl --kubeconfig "$state/kubeconfig" --cache-dir "$state/kubectl" --request-timeout 5s "$@"
}

node_takes_pods() {
    [[ $(admin get nodes -o 'jsonpath={..conditions[?(@.type=="Ready")].status}{..taints}') == True ]]
}

start() {
    need busybox containerd ctr docker-registry etcd ip kube-apiserver kube-controller-manager \
        kube-scheduler kubectl kubelet openssl socat /usr/lib/cni/bridge
    # shellcheck disable=SC2119 # Its init.sh needs no more.
    launch
    wait_until test -s "$state/kubeconfig"
    wait_until admin get --raw /readyz
    wait_until admin get serviceaccount default
    wait_until node_takes_pods
    wait_until busybox wget -Y off -O - "http://127.0.0.1:$(<"$state/registry.port")/v2/"
    trap - EXIT
}

up() {
    is_running || start
    printf 'export DOCKERLANES_TEST_KUBECONFIG=%q\n' "$state/kubeconfig"
    printf 'export DOCKERLANES_TEST_REPOSITORY=127.0.0.1:%d/lanes\n' "$(<"$state/registry.port")"
}

down() {
    tear_down
}

restart_api() {
    is_running || fail "no cluster runs in $dir"
    local old
    old=$(<"$state/api.pid")
    rm "$state/api.pid"
    nsenter --target "$(init_pid)" --pid bash -c "kill -KILL $old"
    wait_until test -s "$state/api.pid"
    wait_until admin get --raw /readyz
}

"${1/-/_}"
