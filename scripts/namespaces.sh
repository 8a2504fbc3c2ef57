# shellcheck shell=bash
# What cluster.sh and engine.sh share: running scripts/NAME/init.sh as the first process of new namespaces.
# Source it with NAME and DIR as its arguments, and define `down`, which calls tear_down.
set -euo pipefail

name=$1
parts=$(dirname "$(realpath "$0")")/$name
dir=$(realpath -m "$2")
state=$dir/$name-state
logs=$dir/$name-logs
cgroup=dockerlanes-$name-$(sha256sum <<<"$dir" | cut -c-12)
PATH=$PATH:/usr/sbin:/sbin
PATIENCE_SECONDS=180
launcher=

fail() {
    echo "$name.sh: $*" >&2
    exit 1
}

need() {
    local program
    for program; do
        command -v "$program" >/dev/null || fail "$program is missing: see scripts/ci-tools.sh"
    done
}

# Every process lives and dies with the first one of its pid namespace.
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
        [[ -z $launcher ]] || kill -0 "$launcher" 2>/dev/null || fail "the $name stopped while it started"
        sleep 0.2
    done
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

# Arguments go to init.sh. The caller waits until it is ready, and then clears the EXIT trap.
launch() {
    local hierarchy
    down
    trap abandon_start EXIT
    rm -rf "$logs"
    mkdir -p "$logs"
    mkdir -m 700 "$state"
    for hierarchy in $(cgroup_hierarchies); do
        mkdir "$hierarchy/$cgroup"
    done
    env --chdir "$state" setsid unshare --pid --fork --kill-child --mount --uts --ipc \
        "$parts/init.sh" "$logs" "$cgroup" "$@" </dev/null >"$logs/init.log" 2>&1 &
    launcher=$!
}

tear_down() {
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
