#!/usr/bin/env bash
. "$(dirname "$0")/../lib.sh"

exits 2 dockerlanes run prints-key
printed GREETER_KEY

key=sample-key-$RANDOM$RANDOM$RANDOM
echo "GREETER_KEY=$key" >~/keys.env
exits 1 dockerlanes run prints-key has-no-key --env-file ~/keys.env --no-fail-fast --verbose --run-id live
outcomes live has-no-key=passed prints-key=failed
printed "plain ***"
printed "encoded ***"
grep -Fx "plain ***" .artifacts/docker-tests/live/lanes/prints-key/attempt-1/key.txt
if grep -rF -e "$key" -e "$(printf %s "$key" | base64)" .artifacts - <<<"$output"; then fail "the key is shown"; fi
