#!/usr/bin/env bash
# A one-node Kubernetes cluster and an image registry for the tests, on free loopback ports.
# Needs root and the programs that scripts/ci-tools.sh puts on PATH.
#
#   cluster.sh up DIR            start them, and print export lines for eval
#   cluster.sh restart-api DIR   kill the API server, and wait for its successor
#   cluster.sh down DIR          end them, and remove everything but DIR/cluster-logs
set -euo pipefail

fail() {
    echo "cluster.sh: $*" >&2
    exit 1
}

[[ $# == 2 && $1 =~ ^(up|down|restart-api)$ ]] || fail "usage: cluster.sh up|down|restart-api DIR"
[[ $EUID == 0 ]] || fail "run it as root"

parts=$(dirname "$(realpath "$0")")/cluster
dir=$(realpath -m "$2")
state=$dir/cluster-state
logs=$dir/cluster-logs
cgroup=dockerlanes-cluster-$(sha256sum <<<"$dir" | cut -c-12)
PATH=$PATH:/usr/sbin:/sbin
PATIENCE_SECONDS=180
launcher=

# Every process of the cluster lives and dies with the first one of its pid namespace.
init_pid() {
    cut -d' ' -f1 "$state/init"
}

# The start time tells our process from a later one with the same pid.
is_running() {
    [[ -s $state/init ]] &&
        [[ $(awk '$3 != "Z" { print $1, $22 }' "/proc/$(init_pid)/stat" 2>/dev/null) == "$(<"$state/init")" ]]
}

has_ended() {
    ! is_running
}

wait_until() {
    local deadline=$((SECONDS + PATIENCE_SECONDS))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "gave up after $PATIENCE_SECONDS s on: $*"
        [[ -z $launcher ]] || kill -0 "$launcher" 2>/dev/null || fail "the cluster stopped while it started"
        sleep 0.2
    done
}

admin() {
    kubectl --kubeconfig "$state/kubeconfig" --cache-dir "$state/kubectl" --request-timeout 5s "$@"
}

node_takes_pods() {
    [[ $(admin get nodes -o 'jsonpath={..conditions[?(@.type=="Ready")].status}{..taints}') == True ]]
}

cgroup_hierarchies() {
    findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET
}

abandon_start() {
    tail -n 15 "$logs"/*.log >&2 || true
    # Too early for down to find it: the launcher takes the namespace with it.
    [[ -s $state/init || -z $launcher ]] || kill -KILL "$launcher" 2>/dev/null || true
    down
}

start() {
    local program hierarchy
    for program in busybox containerd ctr docker-registry etcd ip kube-apiserver kube-controller-manager \
        kube-scheduler kubectl kubelet openssl socat /usr/lib/cni/bridge; do
        command -v "$program" >/dev/null || fail "$program is missing: see scripts/ci-tools.sh"
    done
    down
    trap abandon_start EXIT
    rm -rf "$logs"
    mkdir -p "$logs"
    mkdir -m 700 "$state"
    for hierarchy in $(cgroup_hierarchies); do
        mkdir "$hierarchy/$cgroup"
    done

    env --chdir "$state" setsid unshare --pid --fork --kill-child --mount --uts --ipc \
        "$parts/init.sh" "$logs" "$cgroup" </dev/null >"$logs/init.log" 2>&1 &
    launcher=$!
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
    local hierarchy launcher=
    if is_running; then
        kill -KILL "$(init_pid)"
        wait_until has_ended
    fi
    for hierarchy in $(cgroup_hierarchies); do
        [[ ! -d $hierarchy/$cgroup ]] || wait_until find "$hierarchy/$cgroup" -depth -type d -delete
    done
    rm -rf --one-file-system "$state"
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
