#!/usr/bin/env bash
# Installs the programs that the lint, the tests and the demo need, unless they are already there.
#
#   scripts/tools.sh CMD   run CMD with these on PATH: kubectl, helm (4), helm3, kustomize, buildah,
#                          cargo-deny, shellcheck, prometheus, promtool and the cluster components
#
# They are unpacked under CLUSTER_HOME (default ~/.cache/configrollout). Only buildah, iproute2,
# openssl and util-linux are installed system-wide, with apt, and only when missing.
set -euo pipefail

conda_packages=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 runc=1.4.1 kustomize=5.8.1)
helm3_package=kubernetes-helm=3.19.0
cargo_deny_version=0.19.0
# Unpacked rather than installed, since installing them would start services.
debian_packages=(containerd containernetworking-plugins busybox-static etcd-server prometheus shellcheck)
declare -A system_packages=([buildah]=buildah [ip]=iproute2 [openssl]=openssl [nsenter]=util-linux)

export CLUSTER_HOME=${CLUSTER_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/configrollout}
# The directory name contains a checksum of the package lists, so that changing a list never
# replaces the programs of a running cluster.
package_checksum=$(cksum <<<"${conda_packages[*]} $helm3_package ${debian_packages[*]}")
export CLUSTER_TOOLS=$CLUSTER_HOME/tools-${package_checksum%% *}
cargo_deny_directory=$CLUSTER_HOME/cargo-deny-$cargo_deny_version
export PATH=$CLUSTER_TOOLS/conda/bin:$CLUSTER_TOOLS/deb/usr/bin:$cargo_deny_directory/bin:$PATH:/usr/sbin

log_message() { echo "tools: $*" >&2; }
exit_with_error() { log_message "$@" && exit 1; }
has_command() { command -v "$1" >/dev/null; }

is_unpacked() { [[ -e $CLUSTER_TOOLS/installed && -e $cargo_deny_directory/installed ]]; }

check_prerequisites() {
  ((EUID == 0)) ||
    exit_with_error "installing the test tools requires root. Run:" \
      "sudo env \"PATH=\$PATH\" make ..."
  has_command apt-get ||
    exit_with_error "apt-get is not on PATH. Run this on Debian, for example in a virtual machine."
  is_unpacked || has_command micromamba ||
    exit_with_error "micromamba is not on PATH. It downloads Kubernetes, Helm and cargo-deny. See" \
      "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
}

list_missing_system_packages() {
  for program in "${!system_packages[@]}"; do
    has_command "$program" || echo "${system_packages[$program]}"
  done
}

# The image of all test Pods. It is also the sandbox ("pause") image, because the cluster cannot
# reach a registry.
build_busybox_image() {
  local busybox architecture digest
  busybox=$(find "$CLUSTER_TOOLS/deb" -type f -path '*/bin/busybox')
  architecture=$(dpkg --print-architecture)
  mkdir -p image/root/{bin,etc,tmp}
  chmod 1777 image/root/tmp
  cp "$busybox" image/root/bin/busybox
  for applet in $("$busybox" --list); do
    [[ $applet == busybox ]] || ln -s busybox "image/root/bin/$applet"
  done
  tar -C image/root -cf image/layer.tar bin etc tmp
  digest=$(sha256sum <image/layer.tar)
  cat >image/config.json <<END
{"architecture": "$architecture", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]},
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM; sleep 99999999 & wait"]}}
END
  echo '[{"Config": "config.json", "RepoTags": ["local.test/busybox:1"], "Layers": ["layer.tar"]}]' >image/manifest.json
  tar -C image -cf busybox.tar layer.tar config.json manifest.json
  rm -r image
}

unpack_cluster_tools() {
  log_message "downloading Kubernetes, Helm, etcd, containerd and Prometheus" \
    "into $CLUSTER_TOOLS (once; about 1 GB)"
  rm -rf "$CLUSTER_TOOLS"
  mkdir -p "$CLUSTER_TOOLS"
  cd "$CLUSTER_TOOLS"
  micromamba create -y -q -p "$PWD/conda" -c conda-forge "${conda_packages[@]}"
  micromamba create -y -q -p "$PWD/helm3" -c conda-forge "$helm3_package"
  ln -s ../../helm3/bin/helm conda/bin/helm3
  # Debian 13 moved promtool into a package of its own.
  if apt-cache show promtool 2>/dev/null | grep -q .; then debian_packages+=(promtool); fi
  apt-get download -qq -o APT::Sandbox::User=root "${debian_packages[@]}"
  for package_file in *.deb; do dpkg -x "$package_file" deb && rm "$package_file"; done
  build_busybox_image
  touch installed
}

unpack_cargo_deny() {
  log_message "downloading cargo-deny into $cargo_deny_directory"
  rm -rf "$cargo_deny_directory"
  micromamba create -y -q -p "$cargo_deny_directory" -c conda-forge "cargo-deny=$cargo_deny_version"
  touch "$cargo_deny_directory/installed"
}

install_tools() {
  umask 022
  apt-get update -qq
  mapfile -t missing_packages < <(list_missing_system_packages)
  if ((${#missing_packages[@]})); then
    log_message "installing ${missing_packages[*]} with apt"
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o DPkg::Lock::Timeout=120 \
      --no-install-recommends "${missing_packages[@]}" >/dev/null
  fi
  [[ -e $cargo_deny_directory/installed ]] || unpack_cargo_deny
  [[ -e $CLUSTER_TOOLS/installed ]] || unpack_cluster_tools
}

(($#)) || { sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2; }
if ! is_unpacked || [[ -n $(list_missing_system_packages) ]]; then
  check_prerequisites
  mkdir -p "$CLUSTER_HOME"
  (
    flock 9
    install_tools
  ) 9>"$CLUSTER_HOME/tools.lock" >&2
fi
exec "$@"
