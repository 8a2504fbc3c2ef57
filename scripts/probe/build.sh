#!/usr/bin/env bash
# Rebuilds the committed readiness probes. Needs clang and lld; version 14 gives the committed bytes.
set -euo pipefail
cd "$(dirname "$0")"

build() {
    clang --target="$1-linux-gnu" -Oz -Wall -Wextra -Werror \
        -ffreestanding -fno-stack-protector -fno-pic -fno-ident -fno-unwind-tables -fno-asynchronous-unwind-tables \
        -nostdlib -static -fuse-ld=lld -Wl,--strip-all,--build-id=none,-z,norelro,-z,noexecstack \
        -o "../../scheduler/dockerlanes/runners/probes/$2" probe.c
}

build x86_64 amd64
build aarch64 arm64
