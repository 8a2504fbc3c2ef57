#!/usr/bin/env bash
# Leaves a Debian image with Python, pip, git and CA certificates tagged $IMAGE_TAG.
# Usage: IMAGE_TAG=name scripts/base-image.sh [EXTRA_DEBIAN_PACKAGE...]
set -euo pipefail
: "${IMAGE_TAG:?set it to the tag that the image gets}"

packages=(ca-certificates git python3 python3-pip python3-venv "$@")

from_official_image() {
    docker build --tag "$IMAGE_TAG" - <<END
FROM debian:bookworm-slim
ENV LANG=C.UTF-8
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ${packages[*]} \
 && rm -rf /var/lib/apt/lists/*
END
}

debian_sources() {
    # shellcheck disable=SC2016 # apt fills these in.
    apt-get indextargets --format 'deb $(SITE) $(RELEASE) main' \
        'Origin: Debian' 'Component: main' 'Identifier: Packages' | sort -u
}

# Needs no image registry.
from_debian_packages() {
    if ! command -v mmdebstrap >/dev/null || [[ -z $(debian_sources) ]]; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qqy --no-install-recommends mmdebstrap
    fi
    work=$(mktemp -d)
    trap 'rm -rf --one-file-system "$work"' EXIT
    chmod 755 "$work" # apt downloads as its own user.
    debian_sources >"$work/sources.list"
    # The host's download settings can hold a proxy password, so the image does not keep them.
    (umask 077 && apt-config dump | grep -Ei '^Acquire::(https?|Check-)' >"$work/apt.conf") || true
    # Given as --dpkgopt, these would pass every archive through a slow filter.
    printf 'path-exclude=/usr/share/%s\n' 'doc/*' 'info/*' 'locale/*' 'man/*.gz' >"$work/no-docs"

    # The mount namespace takes mmdebstrap's mounts and the tmpfs with it, however the build ends.
    mkdir "$work/tmp"
    # shellcheck disable=SC2016 # The inner shells fill these in.
    TMPDIR=$work/tmp unshare --mount sh -c 'mount -t tmpfs -o mode=1777 tmpfs "$TMPDIR" && exec "$@"' - \
        mmdebstrap --mode=root --variant=apt --include="${packages[*]}" \
        --aptopt="$work/apt.conf" \
        --extract-hook="copy-in '$work/no-docs' /etc/dpkg/dpkg.cfg.d" \
        --extract-hook='rm -rf "$1"/usr/share/doc/* "$1"/usr/share/info/* "$1"/usr/share/locale/*' \
        --customize-hook='rm "$1/etc/apt/apt.conf.d/99mmdebstrap"' \
        "$(host_release VERSION_CODENAME)" "$work/image.tar" "$work/sources.list" </dev/null
    docker import --change 'CMD ["bash"]' --change 'ENV LANG=C.UTF-8' \
        --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
        "$work/image.tar" "$IMAGE_TAG"
}

host_release() {
    sed -n "s/^$1=//p" /etc/os-release 2>/dev/null
}

if [[ $EUID == 0 && $(host_release ID) == debian ]]; then
    from_debian_packages
else
    from_official_image
fi
