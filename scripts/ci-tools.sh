#!/usr/bin/env bash
# Installs what the full test suite needs on a Debian CI machine, as root. Needs Docker and micromamba.
# Usage: exports=$(scripts/ci-tools.sh) && eval "$exports"
set -euo pipefail
exec 3>&1 1>&2 # Only the export lines reach stdout.

DEBIAN_PACKAGES=(
    busybox-static containernetworking-plugins docker-registry iproute2
    mmdebstrap openssh-client openssh-server openssl socat tmux
)
CONDA_PACKAGES=(
    actionlint=1.7.12 docker-buildx=0.34.1 docker-compose=5.5.1 etcd=3.4.16
    kubernetes-client=1.34.3 kubernetes-node=1.34.3 kubernetes-server=1.34.3
)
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

install_conda_packages() {
    [[ $(cat "$conda/pins" 2>/dev/null) != "${CONDA_PACKAGES[*]}" ]] || return 0
    rm -rf "$conda"
    micromamba create --quiet --yes --prefix "$conda" --override-channels --channel conda-forge "${CONDA_PACKAGES[@]}"
    echo "${CONDA_PACKAGES[*]}" >"$conda/pins"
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
install_debian_packages 9>&-
install_conda_packages
link_programs

{
    printf 'export PATH=%q:"%s"\n' "$tools/bin" "\$PATH"
    printf 'export DOCKER_CONFIG=%q\n' "$tools/docker"
    printf 'export DOCKERLANES_TEST_BUILDX=%q\n' "$conda/bin/docker-buildx"
} >&3
