# shellcheck shell=bash
# What the suite's scripts share. Source it.
set -euo pipefail

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# exits STATUS COMMAND...: runs the command, and keeps what it printed in $output.
exits() {
    local wanted=$1 status=0
    shift
    echo "\$ $*"
    output=$("$@" 2>&1) || status=$?
    echo "$output"
    [[ $status == "$wanted" ]] || fail "it exited $status, not $wanted"
}

printed() {
    [[ $output == *"$1"* ]] || fail "it did not print: $1"
}

# outcomes RUN_ID LANE=OUTCOME...: that run had exactly these lanes, in the order of their names.
outcomes() {
    local found
    found=$(python3 -c '
import json, sys
summary = json.load(sys.stdin)
lanes = {lane["name"]: lane.get("outcome", "not-run") for lane in summary["lanes"] + summary["notRun"]}
print(*(f"{name}={lanes[name]}" for name in sorted(lanes)))
' <".artifacts/docker-tests/$1/summary.json")
    shift
    [[ $found == "$*" ]] || fail "the outcomes are: $found; expected: $*"
}

# in_docker LABEL=VALUE: the ids of the containers, networks and volumes that carry the label.
in_docker() {
    docker container ls --all --quiet --no-trunc --filter "label=$1"
    docker network ls --quiet --filter "label=$1"
    docker volume ls --quiet --filter "label=$1"
}
