#!/usr/bin/env bash
. "$(dirname "$0")/../lib.sh"

signal=$1
# Without job control, a background command would ignore INT.
set -m
dockerlanes run waits --run-id stopped &
scheduler=$!
until [[ -e pid ]]; do
    kill -0 "$scheduler"
    sleep 0.1
done

kill -s "$signal" "$scheduler"
status=0
wait "$scheduler" || status=$?
[[ $status == $((128 + $(kill -l "$signal"))) ]] || fail "it exited $status"
outcomes stopped waits=cancelled
[[ -e cleaned ]] || fail "the cleanup did not run"
[[ ! -e /proc/$(cat pid) ]] || fail "the lane still runs"
