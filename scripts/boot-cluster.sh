#!/usr/bin/env bash
# PID 1 in a local cluster's namespaces, which starts every component. `cluster.sh up` runs it.
set -euo pipefail
if (($$ != 1)); then
  echo "boot-cluster: must run as PID 1 in new namespaces, because it changes mounts and the" \
    "network. Run: scripts/cluster.sh up" >&2
  exit 2
fi
state_directory=$1
mode=$2
api_server_address=10.96.0.1

# One temporary key serves the CA, the server, the client and the token signer.
create_credentials() {
  openssl ecparam -name prime256v1 -genkey -noout -out key.pem
  openssl req -x509 -new -key key.pem -subj /CN=local-ca -days 30 -out ca.crt
  openssl req -new -key key.pem -subj /CN=admin/O=system:masters |
    openssl x509 -req -CA ca.crt -CAkey key.pem -days 30 -out admin.crt \
      -extfile <(echo "subjectAltName=IP:$api_server_address,IP:127.0.0.1,DNS:kubernetes.default.svc")
  (umask 077 && cat >kubeconfig) <<END
{"apiVersion": "v1", "kind": "Config", "current-context": "local",
 "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin"}}],
 "clusters": [{"name": "local", "cluster": {"server": "https://$api_server_address",
   "certificate-authority-data": "$(base64 -w0 ca.crt)"}}],
 "users": [{"name": "admin", "user": {"client-certificate-data": "$(base64 -w0 admin.crt)",
   "client-key-data": "$(base64 -w0 key.pem)"}}]}
END
}

# The kubelet writes to fixed directories and host-wide sysctls, so mount private copies over them.
isolate_host() {
  mount --make-rshared /
  mkdir etcd host
  # tmpfs, because etcd and containerd would otherwise wait for the disk several times for each Pod.
  for directory in /run /var/lib etcd; do mount -t tmpfs -o mode=755 tmpfs "$directory"; done
  for directory in /var/log /opt; do
    mkdir -p "host$directory"
    mount --bind "host$directory" "$directory"
  done
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    sysctl_file=$(mktemp -p host)
    echo "${setting#*=}" >"$sysctl_file"
    mount --bind "$sysctl_file" "/proc/sys/${setting%=*}"
  done
  # A small nodefs, so that a test can fill it and raise real DiskPressure.
  mkdir /var/lib/kubelet
  mount -t tmpfs -o size=1g tmpfs /var/lib/kubelet
}

# Restarts the API server whenever it exits. It listens on the `kubernetes` Service's cluster IP,
# so that Pods reach it without kube-proxy.
supervise_api_server() {
  while true; do
    kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 \
      --advertise-address "$api_server_address" \
      --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/16 \
      --authorization-mode Node,RBAC \
      --tls-cert-file admin.crt --tls-private-key-file key.pem --client-ca-file ca.crt \
      --service-account-key-file key.pem --service-account-signing-key-file key.pem \
      --service-account-issuer https://kubernetes.default.svc \
      --kubelet-preferred-address-types InternalIP \
      --kubelet-client-certificate admin.crt --kubelet-client-key key.pem >>apiserver.log 2>&1 &
    echo $! >apiserver.pid
    wait $! || sleep 1
  done
}

start_control_plane() {
  ip link set lo up
  ip addr add "$api_server_address/32" dev lo
  ETCD_UNSUPPORTED_ARCH=arm64 etcd --data-dir etcd --quota-backend-bytes 8000000000 >etcd.log 2>&1 &
  supervise_api_server &
  until kubectl get --raw /readyz &>/dev/null; do sleep 0.5; done
}

start_node() {
  echo node-1 >/proc/sys/kernel/hostname
  # Without a fixed MAC address, a bridge uses the lowest among its ports. That changes as Pods are
  # created and deleted, and other Pods then lose the API server until their ARP entries expire.
  ip link add cni0 address 02:00:0a:f4:00:01 type bridge
  ip addr add 10.244.0.1/22 dev cni0
  ip link set cni0 up
  mkdir cni
  cat >cni/10.conflist <<END
{"cniVersion": "0.4.0", "name": "local", "plugins": [{"type": "bridge", "bridge": "cni0",
  "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/22"}}]}
END
  cat >containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "local.test/busybox:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  cni = { bin_dir = "$CLUSTER_TOOLS/deb/usr/lib/cni", conf_dir = "$state_directory/cni" }
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
resolvConf: ""
makeIPTablesUtilChains: false
maxPods: 500
kubeAPIQPS: 500
kubeAPIBurst: 1000
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 100Mi, imagefs.available: 100Mi}
# Longer than the 10s node status interval, so that every pressure condition is reported.
evictionPressureTransitionPeriod: 11s
authentication: {x509: {clientCAFile: $state_directory/ca.crt}}
END
  local client_flags=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0
    --kube-api-qps 500 --kube-api-burst 1000)
  containerd -c containerd.toml >containerd.log 2>&1 &
  kube-controller-manager "${client_flags[@]}" --service-account-private-key-file key.pem \
    --root-ca-file ca.crt >controller-manager.log 2>&1 &
  kube-scheduler "${client_flags[@]}" >scheduler.log 2>&1 &
  until ctr -n k8s.io images import "$CLUSTER_TOOLS/busybox.tar"; do sleep 0.3; done
  kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip 10.244.0.1 >kubelet.log 2>&1 &
  until kubectl wait --for=condition=Ready node/node-1 && kubectl get serviceaccount default; do
    sleep 0.5
  done
}

cd "$state_directory"
# Every component inherits this lock, so `cluster.sh down` can wait until all have exited.
exec 9<boot.log
flock 9
create_credentials
if [[ $mode == api ]]; then
  start_control_plane
else
  export GOGC=400 # less garbage collection leaves more CPU for the tests
  isolate_host
  start_control_plane
  start_node
fi
touch ready
wait
