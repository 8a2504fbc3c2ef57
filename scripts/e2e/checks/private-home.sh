#!/usr/bin/env bash
. "$(dirname "$0")/../lib.sh"

login=~/.config/greeter/login.json
before=$(cat "$login")

exits 0 dockerlanes run refreshes-login --verbose
printed '"accessToken": "***"'
[[ $(cat "$login") == "$before" ]] || fail "the developer's login was changed"
