#!/usr/bin/env bash
. "$(dirname "$0")/../lib.sh"

cat >scenarios/mistakes.toml <<'END'
[lanes.misspelt]
run = "true"
timeuot = "1m"

[lanes.weightless]
run = "true"
weight = 0
END
exits 2 dockerlanes run greet
printed mistakes.toml
printed lanes.misspelt.timeuot
printed timeout
printed lanes.weightless.weight
[[ ! -e .artifacts ]] || fail "a run was started"
