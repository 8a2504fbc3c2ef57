#!/usr/bin/env bash
. "$(dirname "$0")/../lib.sh"

exits 0 dockerlanes plan --json
first=$output
exits 0 dockerlanes plan --json
[[ $output == "$first" ]] || fail "two plans differ"
printed '"GREETER_KEY"'

exits 0 dockerlanes plan greet --matrix name=edsger
printed greet-edsger
[[ ! -e .artifacts ]] || fail "planning wrote to the project"
