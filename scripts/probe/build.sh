#!/usr/bin/env bash
# Rebuilds the committed readiness probes and the programs that restore a snapshot in a pod.
# Needs clang and lld; version 14 gives the committed bytes.
set -euo pipefail
cd "$(dirname "$0")"

build() {
    clang --target="$1-linux-gnu" -Oz -Wall -Wextra -Werror \
        -ffreestanding -fno-stack-protector -fno-pic -fno-ident -fno-unwind-tables -fno-asynchronous-unwind-tables \
        -nostdlib -static -fuse-ld=lld -Wl,--strip-all,--build-id=none,-z,norelro,-z,noexecstack \
        -o "../../scheduler/dockerlanes/services/probes/$2" "$3"
}

build x86_64 amd64 probe.c
build aarch64 arm64 probe.c
build x86_64 restore-amd64 restore.c
build aarch64 restore-arm64 restore.c
