#!/usr/bin/env bash
. "$(dirname "$0")/../lib.sh"

stty rows 30 columns 100
modes=$(stty --save)
# A developer's terminal, of which `script` keeps a transcript. The lane ends once its output is on view there.
env -u CI TERM=xterm script --quiet --flush --return ~/transcript \
    --command "dockerlanes run watched --status-interval 0s --run-id drawn && stty --save"
outcomes drawn watched=passed

output=$(cat ~/transcript)
printed $'\e['
printed "$modes"
