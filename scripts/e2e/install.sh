#!/usr/bin/env bash
# Usage: install.sh REQUIREMENT. Installs it into a new environment, and runs the sample project with that.
. "$(dirname "$0")/lib.sh"

if command -v dockerlanes; then fail "it is installed already"; fi
python3 -m venv --without-pip ~/venv
pip --python ~/venv install --no-compile "$1"
PATH=~/venv/bin:$PATH

cp -R "$(dirname "$0")/sample" ~/"another project"
cd ~/"another project"
exits 0 dockerlanes run greet --run-id installed
outcomes installed greet-ada=passed greet-grace=passed
grep -x "Hello, ada" .artifacts/docker-tests/installed/greet-ada.log
