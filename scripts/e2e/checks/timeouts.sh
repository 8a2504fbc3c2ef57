#!/usr/bin/env bash
. "$(dirname "$0")/../lib.sh"

exits 1 dockerlanes run hangs silent --no-fail-fast --run-id slow
outcomes slow hangs=timed-out silent=timed-out
printed "no output for"
if grep -qsx sleep /proc/[0-9]*/comm; then fail "a process is left"; fi
