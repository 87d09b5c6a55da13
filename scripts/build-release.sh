#!/usr/bin/env bash
# Builds the Linux release artifacts into one directory, and prints that directory's path.
#
# ARCH  amd64 or arm64 (default: this machine's)
# DIST  the output directory (default: dist/ in Cargo's target directory)
# URL   where the files will be published, for the krew manifest. Without it, krew can install the
#       plugin only with --archive.
set -euo pipefail
script_directory=$(dirname "$(realpath "$0")")
repository_root=$(realpath "$script_directory/..")

if (($#)); then sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2; fi
if ! command -v helm >/dev/null; then exec "$script_directory/tools.sh" "$0"; fi

target_directory=$(realpath -m "${CARGO_TARGET_DIR:-$repository_root/target}")
output_directory=$(realpath -m "${DIST:-$target_directory/dist}")
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$repository_root/Cargo.toml")
arch=${ARCH:-$(uname -m)}
arch=${arch/x86_64/amd64}
arch=${arch/aarch64/arm64}
plugin_archive=kubectl-configrollout-$version-linux-$arch.tar.gz
image_archive=configrollout-image-$version-$arch.tar
chart_archive=configrollout-$version.tgz

work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
ARCHIVE=$output_directory/$image_archive PLUGIN=$work_directory/kubectl-configrollout \
  "$script_directory/build-image.sh" >/dev/null
helm package "$repository_root/charts/configrollout" --destination "$output_directory" >/dev/null
cd "$output_directory"

cp "$repository_root/docs/plugin.md" "$work_directory"
tar -C "$work_directory" --owner 0 --group 0 -czf "$plugin_archive" kubectl-configrollout plugin.md
checksum=$(sha256sum "$plugin_archive")
cat >configrollout.yaml <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: configrollout
spec:
  version: v$version
  shortDescription: See what runs stale config, and why
  description: |
    Lists the workloads that run old ConfigMap or Secret values, predicts what
    a change would restart, and follows and controls the rollouts of the
    configrollout operator. "kubectl configrollout scan" needs no operator.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: $arch}
      uri: ${URL:+${URL%/}/}$plugin_archive
      sha256: "${checksum%% *}"
      bin: kubectl-configrollout
END
sha256sum "$plugin_archive" configrollout.yaml "$image_archive" "$chart_archive" >SHA256SUMS
echo "$output_directory"
