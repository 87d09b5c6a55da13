#!/usr/bin/env bash
# Starts a local cluster, installs the chart, edits a ConfigMap and reads the values in the Pods.
#
#   scripts/demo.sh          delete the cluster afterwards, also after a failure or Ctrl-C
#   KEEP=1 scripts/demo.sh   leave the cluster running
set -euo pipefail
if (($#)); then sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2; fi
cd "$(dirname "$(realpath "$0")")/.."
[[ -n ${CLUSTER_TOOLS:-} ]] || exec scripts/tools.sh scripts/demo.sh

cluster_script=scripts/cluster.sh
case ${KEEP:-0} in
  0 | no | false) should_keep_cluster=false && export CLUSTER=demo-$$ ;;
  *) should_keep_cluster=true && export CLUSTER=demo ;;
esac

print_heading() { printf '\n== %s\n' "$*"; }
exit_with_error() { echo "demo: $*" >&2 && exit 1; }
kubectl() { "$cluster_script" exec kubectl "$@"; }
helm() { "$cluster_script" exec helm "$@"; }
print_and_run() { echo "\$ ${*}" | sed "s/[^ ]*{[^ ]*/'&'/g" && "$@"; }
wait_for() { kubectl wait --timeout=120s "$@" >/dev/null; }
get_pod_name() { kubectl get pods -l "app=$1" -o 'jsonpath={.items[*].metadata.name}'; }

# Waits until the status has the ConfigMap's resourceVersion. Until then, Ready may predate an edit.
wait_for_source_version() {
  local version
  version=$(kubectl get configmap app -o 'jsonpath={.metadata.resourceVersion}')
  wait_for configrollout/app --for=create
  wait_for configrollout/app "--for=jsonpath={.status.sourceResourceVersion}=$version"
}

# Prints the output of a command in a workload's container, and fails if it is not as expected.
check_value() {
  local workload=$1
  local expected_value=$2
  local command=$3
  local pod value
  pod=$(get_pod_name "$workload")
  value=$(kubectl exec "$pod" -- sh -c "$command")
  printf '%-30s %-22s %s\n' "$pod" "$command" "$value"
  [[ $value == "$expected_value" ]] ||
    exit_with_error "$workload read \"$value\", expected \"$expected_value\""
}

check_all_values() {
  local expected_greeting=$1
  printf '\n%-30s %-22s %s\n' POD COMMAND OUTPUT
  check_value env-user "$expected_greeting" "echo \$GREETING"
  check_value volume-user "$expected_greeting" "cat /config/GREETING"
  check_value other-key blue "echo \$COLOUR"
}

handle_exit() {
  local exit_code=$?
  trap '' INT TERM
  if ((exit_code != 0 && exit_code < 128)); then
    print_heading "The demo failed. The Pods, and the end of the operator's log:"
    kubectl get pods -A || true
    kubectl -n configrollout logs deployment/configrollout --tail 20 || true
  fi
  if $should_keep_cluster; then
    print_heading "The cluster is still running. As root:"
    echo "  CLUSTER=$CLUSTER $cluster_script exec bash    # a shell with kubectl and helm"
    echo "  CLUSTER=$CLUSTER $cluster_script down"
  else
    "$cluster_script" down
    echo "To keep the cluster running: make demo KEEP=1"
  fi
}

# Fails before the build if the user is not root.
"$cluster_script" down

print_heading "Building the image"
archive=$(env -u ARCH -u IMAGE scripts/build-image.sh)

print_heading "Starting a one-node cluster:" \
  "etcd, API server, controller manager, scheduler, containerd and kubelet"
"$cluster_script" up
trap handle_exit EXIT
trap 'exit 130' INT TERM
"$cluster_script" load "$archive" >/dev/null

print_heading "Installing the chart"
print_and_run helm install configrollout charts/configrollout \
  --namespace configrollout --create-namespace --wait

print_heading "Deploying a ConfigMap and three consumers:" \
  "GREETING as env, a volume, and another key as env"
print_and_run kubectl apply -f examples/demo.yaml
wait_for deployments --all --for=condition=Available

print_heading "Before: opting in restarts nothing"
env_pod=$(get_pod_name env-user)
other_pods=$(get_pod_name volume-user && get_pod_name other-key)
print_and_run kubectl annotate configmap app configrollout.io/enabled=true
wait_for_source_version
wait_for configrollout/app --for=condition=Ready
print_and_run kubectl get configrollouts
check_all_values hello
[[ $(get_pod_name env-user) == "$env_pod" ]] || exit_with_error "opting in restarted env-user"

print_heading "During: GREETING changes"
print_and_run kubectl patch configmap app --patch '{"data":{"GREETING":"bonjour"}}'
wait_for_source_version
print_and_run kubectl get configrollouts
print_and_run kubectl get configrollouts -o wide
wait_for "pod/$env_pod" --for=delete
print_and_run kubectl get configrollouts

print_heading "After"
wait_for configrollout/app --for=condition=Ready
print_and_run kubectl get configrollouts
check_all_values bonjour
[[ $(get_pod_name volume-user && get_pod_name other-key) == "$other_pods" ]] ||
  exit_with_error "a Pod that was not stale was replaced"
printf '\nenv-user has a new Pod. volume-user got the new file in the same Pod.\n'
printf 'other-key was not restarted.\n\n'
print_and_run kubectl get pod "$(get_pod_name volume-user)" -o 'jsonpath={.metadata.annotations}'
printf '\n\n'
print_and_run kubectl events --for deployment/env-user
