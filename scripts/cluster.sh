#!/usr/bin/env bash
# Runs a one-node Kubernetes cluster from packages, without Docker or an image registry. It has
# private network, mount and PID namespaces, so no process in it can reach an outside host.
#
#   scripts/cluster.sh up [api]       start a new cluster; `api` starts only etcd and the API server
#   scripts/cluster.sh exec CMD       run CMD in its network, with KUBECONFIG, kubectl and helm
#   scripts/cluster.sh load TAR       import an image archive; local.test/busybox:1 is preloaded
#   scripts/cluster.sh restart-api    kill the API server, and wait until it is ready again
#   scripts/cluster.sh down           stop the cluster and delete its state
#   scripts/cluster.sh run [api] CMD  up, exec and down, also when CMD fails or is interrupted
#
# Requires root. CLUSTER is the cluster's name (default `local`; `run` generates one), and several
# clusters can run at once. In `exec` and `run`, CLUSTER_STATE is the directory with the logs.
# The user's kubeconfig is never read or written.
set -euo pipefail
script_directory=$(dirname "$(realpath "$0")")

log_message() { echo "cluster: $*" >&2; }
exit_with_error() { log_message "$@" && exit 1; }
exit_with_usage() { sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2; }

case ${1:-}:$# in
  up:[12] | down:1 | load:2 | restart-api:1) ;;
  exec:* | run:*) (($# > 1)) || exit_with_usage ;;
  *) exit_with_usage ;;
esac
((EUID == 0)) ||
  exit_with_error "the kubelet requires root. Run: sudo env \"PATH=\$PATH\" make ..."
[[ -n ${CLUSTER_TOOLS:-} ]] || exec "$script_directory/tools.sh" "$0" "$@"

if [[ $1 == run ]]; then CLUSTER=run-$$; fi
export CLUSTER=${CLUSTER:-local}
[[ $CLUSTER =~ ^[a-zA-Z0-9_-]+$ ]] ||
  exit_with_error "CLUSTER=$CLUSTER is invalid; use only letters, digits, - and _"
state_directory=$CLUSTER_HOME/clusters/$CLUSTER
export CLUSTER_STATE=$state_directory
export KUBECONFIG=$state_directory/kubeconfig
export KUBECACHEDIR=$state_directory/cache
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

# $state_directory/process links to the /proc entry of the process that owns the namespaces.
# Its PID may have been reused, so the command line is checked too.
is_running() { grep -qsxzF "$state_directory" "$state_directory/process/cmdline"; }

require_running() {
  is_running ||
    exit_with_error "cluster \"$CLUSTER\" is not running. Run: CLUSTER=$CLUSTER $0 up"
}

run_in_network_namespace() { nsenter --net="$state_directory/process/ns/net" "$@"; }

start_cluster() {
  local mode=${1:-full}
  local deadline=$((SECONDS + 180))
  [[ $mode == full || $mode == api ]] || exit_with_usage
  unshare --net --pid --fork --mount true ||
    exit_with_error "cannot create namespaces. Use a virtual machine or a privileged container."
  stop_cluster
  log_message "starting \"$CLUSTER\" ($mode); its logs are in $state_directory"
  mkdir -p "$CLUSTER_HOME/clusters"
  mkdir -m 700 "$state_directory"
  trap stop_cluster EXIT
  setsid unshare --net --pid --fork --kill-child --mount --mount-proc --uts \
    "$script_directory/boot-cluster.sh" "$state_directory" "$mode" \
    >"$state_directory/boot.log" 2>&1 </dev/null &
  local pid=$!
  ln -s "/proc/$pid" "$state_directory/process"
  disown
  until [[ -e $state_directory/ready ]]; do
    if ((SECONDS > deadline)) || ! kill -0 "$pid" 2>/dev/null; then
      tail -n 8 "$state_directory"/*.log >&2
      exit_with_error "cluster \"$CLUSTER\" did not start; the last lines of each log are above"
    fi
    sleep 0.2
  done
  trap - EXIT
}

stop_cluster() {
  local container_directories=()
  local pid
  if is_running; then
    log_message "stopping \"$CLUSTER\""
    container_directories=("$state_directory"/process/root/run/containerd/io.containerd.runtime.v2.task/k8s.io/*)
    pid=$(readlink "$state_directory/process")
    kill -9 "${pid#/proc/}" # the kernel kills every process in its PID namespace
    flock -w 30 "$state_directory/boot.log" true ||
      log_message "some processes of cluster \"$CLUSTER\" did not exit within 30s"
  fi
  # All clusters share the parent cgroup, so remove only the cgroups of this cluster's containers.
  # rmdir fails until a cgroup's processes have exited.
  for container_id in "${container_directories[@]##*/}"; do
    for cgroup in /sys/fs/cgroup/{.,*}/k8s.io/"$container_id"; do
      for _ in {1..50}; do
        if [[ ! -d $cgroup ]] || rmdir "$cgroup" 2>/dev/null; then break; fi
        sleep 0.1
      done
    done
  done
  rm -rf "$state_directory"
}

restart_api_server() {
  local old_pid
  local deadline=$((SECONDS + 120))
  old_pid=$(<"$state_directory/apiserver.pid")
  nsenter --pid="$state_directory/process/ns/pid_for_children" bash -c "kill -9 $old_pid"
  until [[ $(<"$state_directory/apiserver.pid") != "$old_pid" ]] &&
    run_in_network_namespace kubectl get --raw /readyz &>/dev/null; do
    ((SECONDS < deadline)) ||
      exit_with_error "the API server was not ready within 120s; see $state_directory/apiserver.log"
    sleep 0.5
  done
}

run_with_temporary_cluster() {
  local mode=full
  if [[ $1 == api ]]; then mode=api && shift; fi
  (($#)) || exit_with_usage
  start_cluster "$mode"
  trap 'trap "" INT TERM; stop_cluster' EXIT
  run_in_network_namespace "$@"
}

case $1 in
  up) start_cluster "${@:2}" ;;
  down) stop_cluster ;;
  run) run_with_temporary_cluster "${@:2}" ;;
  exec) require_running && exec nsenter --net="$state_directory/process/ns/net" "${@:2}" ;;
  load)
    require_running
    ctr -a "$state_directory/process/root/run/containerd/containerd.sock" \
      -n k8s.io images import "$2"
    ;;
  restart-api) require_running && restart_api_server ;;
esac
