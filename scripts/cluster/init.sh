#!/usr/bin/env bash
# The first process of the cluster's pid and mount namespaces. cluster.sh starts it in the state folder.
# It stays on the host's network, to forward two loopback ports; the node gets a network of its own.
set -euo pipefail
logs=$1 cgroup=$2
parts=$(dirname "$0")
NODE_IP=10.88.0.1

# /proc is still the host's, so this is the pid and start time that cluster.sh sees.
read -ra stat </proc/self/stat
echo "${stat[0]} ${stat[21]}" >init

isolate() {
    mount -t proc proc /proc
    mount -t tmpfs -o mode=755 tmpfs /run
    # A short fixed path suits sockets and configuration files.
    mkdir /run/cluster /run/logs
    mount --no-canonicalize --bind . /run/cluster
    mount --bind "$logs" /run/logs
    cd /run/cluster

    # The kubelet and the CNI plugins write to fixed paths under these.
    local folder
    for folder in /var/lib /var/log; do
        mkdir -p "/run/upper$folder" "/run/work$folder"
        mount -t overlay -o "lowerdir=$folder,upperdir=/run/upper$folder,workdir=/run/work$folder" overlay "$folder"
    done

    # The kubelet sets these for the whole machine unless they already read so.
    local setting copy
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        copy=$(mktemp -p /run)
        echo "${setting#*=}" >"$copy"
        mount --bind "$copy" "/proc/sys/${setting%=*}"
    done
    mount --make-rshared /

    hostname lanes
    ip netns add node
    ip -n node link set lo up
    ip -n node link add cni0 type bridge
    ip -n node address add "$NODE_IP/22" dev cni0
    ip -n node link set cni0 address 02:00:0a:58:00:01 up
}

# Prints the free loopback port that now leads to a Unix socket.
publish() {
    socat TCP4-LISTEN:0,bind=127.0.0.1,fork,backlog=1024,nodelay "UNIX-CONNECT:$1" >&2 &
    until ss -Hltnp | sed -n "s/.*127.0.0.1:\([0-9]*\) .*pid=$!,.*/\1/p" | grep .; do
        sleep 0.05
    done
}

on_node() {
    exec nsenter --net=/run/netns/node "$@" >>"/run/logs/$1.log" 2>&1
}

# Starts again whenever it is killed, which is how restart-api works.
api_server() {
    local status=137
    while ((status == 137)); do
        on_node kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
            --bind-address=127.0.0.1 --secure-port="$api_port" --advertise-address="$NODE_IP" \
            --tls-cert-file=tls.crt --tls-private-key-file=tls.key \
            --token-auth-file=tokens.csv --authorization-mode=RBAC \
            --service-account-issuer=https://kubernetes.default.svc \
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
            --service-cluster-ip-range=10.96.0.0/24 --endpoint-reconciler-type=none \
            --kubelet-client-certificate=tls.crt --kubelet-client-key=tls.key \
            --kubelet-preferred-address-types=InternalIP &
        echo $! >api.pid
        wait $! && status=0 || status=$?
    done
}

isolate
api_port=$(publish /run/api.sock)
registry_port=$(publish /run/registry.sock)
echo "$registry_port" >registry.port
"$parts/configure.sh" "$api_port" "$cgroup"

on_node docker-registry serve registry.yaml &
on_node socat "TCP4-LISTEN:$registry_port,bind=127.0.0.1,fork,backlog=1024" UNIX-CONNECT:/run/registry.sock &
on_node socat UNIX-LISTEN:/run/api.sock,fork,backlog=1024 "TCP4:127.0.0.1:$api_port,nodelay" &
on_node etcd --data-dir=/run/etcd --logger=zap \
    --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 &
on_node containerd --config containerd.toml &
api_server &
api_supervisor=$!

ctr --timeout 120s --connect-timeout 120s --namespace k8s.io images import pause.tar
until kubectl --kubeconfig kubeconfig get --raw /readyz >/dev/null 2>&1; do
    kill -0 "$api_supervisor"
    sleep 0.2
done

client=(--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=1000)
on_node kube-controller-manager "${client[@]}" --root-ca-file=tls.crt --node-monitor-period=1s \
    --flex-volume-plugin-dir=/run/volume-plugins &
on_node kube-scheduler "${client[@]}" &
on_node kubelet --config=kubelet.yaml --kubeconfig=kubeconfig --node-ip="$NODE_IP" \
    --root-dir=/run/cluster/kubelet --cert-dir=/run/kubelet-certificates &

# A cluster with a dead part would only mislead, so the first exit ends it all.
wait -n
