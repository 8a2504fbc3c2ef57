#!/usr/bin/env bash
# The first process of the engine's pid and mount namespaces. engine.sh starts it in the state folder.
# It stays on the host's network, to give the engine's own network a way out.
set -euo pipefail
logs=$1 cgroup=$2 files=$3 link=$4 host_address=$5 address=$6
PATH=$files/usr/sbin:$files/usr/bin:$PATH

# /proc is still the host's, so this is the pid and start time that engine.sh sees.
read -ra stat </proc/self/stat
echo "${stat[0]} ${stat[21]}" >init

isolate() {
    mount -t proc proc /proc
    mkdir -m 1777 tmp
    # tmp is the TMPDIR of clients outside. The others belong to the machine's own engine.
    local folder
    for folder in "$PWD/tmp" /run /etc/docker /var/lib/docker; do
        [[ ! -d $folder ]] || mount -t tmpfs -o mode=755 tmpfs "$folder"
    done
    mount --make-rshared /
    hostname engine
}

# The link only leads in. The way out is slirp4netns, which needs no change to the host's firewall.
connect() {
    ip netns add engine
    ip link add "$link" type veth peer name eth0 netns engine
    ip address add "$host_address/30" dev "$link"
    ip link set "$link" up
    ip -n engine address add "$address/30" dev eth0
    ip -n engine link set eth0 up
    ip -n engine link set lo up
    slirp4netns --configure --disable-host-loopback --netns-type=path /run/netns/engine tap0 &
    until [[ -n $(ip -n engine route show default) ]]; do
        kill -0 $!
        sleep 0.05
    done
}

# certificate FILE KEY_FILE OPTION...
certificate() {
    openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
        -subj "/CN=$1" -out "tls/$1.pem" -keyout "tls/$2.pem" "${@:3}"
}

configure() {
    mkdir bin client tls
    ln -s "$files/usr/bin/docker" bin/
    ln -s "$files/usr/libexec/docker/cli-plugins" client/

    local leaf=(-CA tls/ca.pem -CAkey tls/ca-key.pem -addext basicConstraints=CA:FALSE)
    certificate ca ca-key -addext keyUsage=keyCertSign
    certificate server server-key "${leaf[@]}" -addext "subjectAltName=IP:$address"
    certificate cert key "${leaf[@]}"

    cat >containerd.toml <<EOF
version = 3
disabled_plugins = [
  "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime", "io.containerd.grpc.v1.cri",
  "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri",
]
EOF
    # Docker 29 would ask for time namespaces, which the machine's runc may not know.
    echo '{"features": {"containerd-snapshotter": true, "time-namespaces": false}}' >daemon.json
}

in_engine() {
    exec nsenter --net=/run/netns/engine "$@" >>"$logs/$1.log" 2>&1
}

isolate
connect
configure
in_engine containerd --config containerd.toml --root "$PWD/containerd" &
until [[ -S /run/containerd/containerd.sock ]]; do
    kill -0 $!
    sleep 0.05
done
in_engine dockerd --config-file daemon.json --data-root "$PWD/docker" --cgroup-parent "/$cgroup" \
    --containerd /run/containerd/containerd.sock --host unix:///run/docker.sock --host "unix://$PWD/docker.sock" \
    --host "tcp://$address:2376" --tlsverify --tlscacert tls/ca.pem --tlscert tls/server.pem --tlskey tls/server-key.pem &

# An engine with a dead part would only mislead, so the first exit ends it all.
wait -n
