#!/usr/bin/env bash
# Installs what the full test suite needs on a Debian CI machine, as root. Needs Docker and micromamba.
# Usage: exports=$(scripts/ci-tools.sh) && eval "$exports"
set -euo pipefail
exec 3>&1 1>&2 # Only the export lines reach stdout.

DEBIAN_PACKAGES=(
    bats busybox-static chromium containernetworking-plugins docker-registry gh golang-go gotestsum iproute2
    mmdebstrap openssh-client openssh-server openssl rsync slirp4netns socat tmux
)
CONDA_PACKAGES=(
    actionlint=1.7.12 docker-buildx=0.34.1 docker-compose=5.5.1 etcd=3.4.16
    kubernetes-client=1.34.3 kubernetes-node=1.34.3 kubernetes-server=1.34.3
)
OLDEST_PYTHON=python=3.11
NEWEST_PYTHON=python=3.15
JAVASCRIPT_PACKAGES=(jest=29.7.0 nodejs=22)
# For scripts/engine.sh, unpacked and not installed. The release moves, so they have no pins.
# Its runc is left out because it needs a newer C library.
ENGINE_RELEASE=forky
ENGINE_PACKAGES=(containerd docker-buildx docker-cli docker-compose docker.io tini-static)
PROGRAMS=(actionlint etcd kube-apiserver kube-controller-manager kube-scheduler kubectl kubelet)

tools=$(realpath -m "${DOCKERLANES_TOOLS:-$HOME/.cache/dockerlanes-tools}")
conda=$tools/conda

install_debian_packages() {
    local package missing=()
    for package in "${DEBIAN_PACKAGES[@]}"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qqy --no-install-recommends "${missing[@]}"
}

# fill FOLDER FUNCTION PACKAGE...: calls the function on an absent folder, unless it holds those packages.
fill() {
    local folder=$1 function=$2
    shift 2
    [[ $(cat "$folder/pins" 2>/dev/null) != "$*" ]] || return 0
    rm -rf "$folder"
    "$function" "$folder" "$@"
    echo "$*" >"$folder/pins"
}

from_conda() {
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

debian_mirror() {
    # shellcheck disable=SC2016 # apt fills this in.
    apt-get indextargets --format '$(SITE)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p
}

# apt gets its own sources, lists and cache, so the machine's packages stay as they are.
from_debian_release() {
    local folder=$1 release=$2 work=$1/apt package
    shift 2
    [[ -n $(debian_mirror) ]] || apt-get update -qq
    mkdir -p "$work/lists/partial"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $(debian_mirror) $release main" \
        >"$work/sources.list"
    local apt=(
        apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User=root
    )
    # The machine's update hooks would refresh its own caches.
    echo '#clear APT::Update;' >"$work/apt.conf"
    "${apt[@]}" --config-file "$work/apt.conf" --error-on=any update
    env --chdir "$work" "${apt[@]}" download "$@"
    for package in "$work"/*.deb; do
        dpkg --extract "$package" "$folder"
    done
    rm -rf "$work"
}

# conda's own bin folder stays off PATH: what it pulls in would shadow the system's programs.
link_programs() {
    local program
    mkdir -p "$tools/bin" "$tools/docker/cli-plugins"
    for program in "${PROGRAMS[@]}"; do
        ln -sf "$conda/bin/$program" "$tools/bin/"
    done
    ln -sf "$conda/bin/docker-compose" "$tools/docker/cli-plugins/"
}

mkdir -p "$tools"
exec 9>"$tools/lock"
flock 9
{
    install_debian_packages 9>&-
    fill "$tools/engine" from_debian_release "$ENGINE_RELEASE" "${ENGINE_PACKAGES[@]}"
} &
fill "$conda" from_conda "${CONDA_PACKAGES[@]}"
fill "$tools/oldest-python" from_conda "$OLDEST_PYTHON"
fill "$tools/python" from_conda "$NEWEST_PYTHON"
fill "$tools/javascript" from_conda "${JAVASCRIPT_PACKAGES[@]}"
wait $!
link_programs

{
    printf 'export PATH=%q:"%s"\n' "$tools/bin" "\$PATH"
    printf 'export DOCKER_CONFIG=%q\n' "$tools/docker"
    printf 'export DOCKERLANES_TEST_BUILDX=%q\n' "$conda/bin/docker-buildx"
    printf 'export DOCKERLANES_TEST_ENGINE_FILES=%q\n' "$tools/engine"
    printf 'export DOCKERLANES_TEST_OLDEST_PYTHON=%q\n' "$tools/oldest-python/bin/python"
    printf 'export DOCKERLANES_TEST_NEWEST_PYTHON=%q\n' "$tools/python/bin/python"
    printf 'export DOCKERLANES_TEST_JAVASCRIPT=%q\n' "$tools/javascript/bin"
} >&3
