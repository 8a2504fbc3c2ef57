#!/usr/bin/env bash
# Writes the cluster's keys, configuration and sandbox image into the current folder, /run/cluster.
set -euo pipefail
api_port=$1 cgroup=$2

# One certificate serves the API, is its own authority, and lets the API server into the kubelet.
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=dockerlanes \
    -addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign -keyout tls.key -out tls.crt
openssl ecparam -genkey -name prime256v1 -noout -out accounts.key
token=$(openssl rand -hex 24)
echo "$token,admin,admin,system:masters" >tokens.csv

cat >registry.yaml <<END
version: 0.1
log: {level: warn}
storage: {filesystem: {rootdirectory: /run/cluster/registry}}
http: {net: unix, addr: /run/registry.sock}
END

cat >containerd.toml <<END
version = 2
root = "/run/cluster/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "/run/cluster/cni" }
END

mkdir cni
cat >cni/pods.conflist <<END
{
  "cniVersion": "1.0.0",
  "name": "pods",
  "plugins": [{"type": "bridge", "bridge": "cni0", "ipam": {"type": "host-local", "subnet": "10.88.0.0/22"}}]
}
END

cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /run/cluster/tls.crt}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupRoot: /$cgroup
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
# Pods have no DNS and no way out. The node refuses their queries at once.
clusterDNS: [10.88.0.1]
resolvConf: ""
podLogsDir: /run/cluster/pod-logs
volumePluginDir: /run/volume-plugins
# The disk is the host's: how full it is must not evict pods or remove images.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
maxPods: 250
kubeAPIQPS: 500
kubeAPIBurst: 1000
eventRecordQPS: 500
eventBurst: 1000
registryPullQPS: 0
serializeImagePulls: false
END

# The image that holds each pod's namespaces, in the format of docker save.
mkdir pause
tar -cf pause/layer.tar --dereference -C "$(dirname "$(command -v busybox)")" busybox
cat >pause/config.json <<END
{
  "os": "linux",
  "architecture": "$(dpkg --print-architecture)",
  "config": {"Entrypoint": ["/busybox", "sleep", "2147483647"]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum pause/layer.tar | cut -d' ' -f1)"]}
}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], "Layers": ["layer.tar"]}]' >pause/manifest.json
tar -cf pause.tar -C pause config.json layer.tar manifest.json

cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: lanes
contexts:
  - name: lanes
    context: {cluster: lanes, user: admin, namespace: default}
clusters:
  - name: lanes
    cluster:
      server: https://127.0.0.1:$api_port
      certificate-authority-data: $(base64 -w0 tls.crt)
users:
  - name: admin
    user: {token: "$token"}
END
