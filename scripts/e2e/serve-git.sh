#!/usr/bin/env bash
# Usage: serve-git.sh NAME. Commits the current folder, and serves it as git://HOST/NAME.
set -euo pipefail

served=$(mktemp -d)
git init --quiet --initial-branch=main
git add --all
git -c user.name=suite -c user.email=suite@example.invalid commit --quiet --message="The checkout"
git clone --quiet --bare . "$served/$1"
exec git daemon --verbose --export-all --base-path="$served"
