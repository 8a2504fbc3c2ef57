#!/usr/bin/env bash
# Usage: serve-index.sh FOLDER PORT. Serves the wheels in FOLDER/*/ as a package index.
set -euo pipefail

index=$(mktemp -d)
for wheel in "$1"/*/*.whl; do
    project=$(basename "$wheel" | cut -d- -f1 | tr 'A-Z_.' 'a-z--')
    mkdir -p "$index/$project"
    ln -s "$wheel" "$index/$project/"
done
exec python3 -m http.server --directory "$index" "$2"
