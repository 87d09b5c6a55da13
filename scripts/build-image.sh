#!/usr/bin/env bash
# Builds the operator's image archive, without a daemon or a base image, and prints its path.
#
#   scripts/build-image.sh          compile a static release binary and package it
#   scripts/build-image.sh BINARY   package BINARY, with the shared libraries that it needs
#
# ARCH     amd64 or arm64 (default: this machine's)
# IMAGE    the image name inside the archive (default: the chart's)
# ARCHIVE  the output file (default: configrollout-ARCH.tar in Cargo's target directory)
# PLUGIN   if set, the output path of the kubectl plugin, which is compiled in the same way
set -euo pipefail
script_directory=$(dirname "$(realpath "$0")")
repository_root=$(realpath "$script_directory/..")

log_message() { echo "image: $*" >&2; }
exit_with_error() { log_message "$@" && exit 1; }
has_command() { command -v "$1" >/dev/null; }

if (($# > 1)) || [[ ${1:-} == -* ]]; then sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2; fi
case ${ARCH:-$(uname -m)} in
  amd64 | x86_64) arch=amd64 cpu=x86_64 ;;
  arm64 | aarch64) arch=arm64 cpu=aarch64 ;;
  *) exit_with_error "cannot build for ${ARCH:-$(uname -m)}. Set ARCH=amd64 or ARCH=arm64." ;;
esac
target=$cpu-unknown-linux-gnu
target_directory=$(realpath -m "${CARGO_TARGET_DIR:-$repository_root/target}")
app_version=$(sed -n 's/^appVersion: //p' "$repository_root/charts/configrollout/Chart.yaml")
image=${IMAGE:-configrollout:$app_version}
archive=$(realpath -m "${ARCHIVE:-$target_directory/configrollout-$arch.tar}")
has_command buildah ||
  exit_with_error "buildah is not on PATH. On Debian: sudo apt-get install buildah"

compile_binaries() {
  has_command cargo ||
    exit_with_error "cargo is not on PATH. Install Rust, or keep PATH under sudo:" \
      "sudo env \"PATH=\$PATH\" make ..."
  if [[ $cpu != "$(uname -m)" ]]; then
    [[ -d $(rustc --print target-libdir --target "$target") ]] ||
      exit_with_error "the Rust target for $arch is not installed. Run: rustup target add $target"
    has_command "$cpu-linux-gnu-gcc" ||
      exit_with_error "the $arch linker is not on PATH. On Debian:" \
        "sudo apt-get install gcc-${cpu/_/-}-linux-gnu libc6-dev-$arch-cross"
    export "CARGO_TARGET_${cpu^^}_UNKNOWN_LINUX_GNU_LINKER=$cpu-linux-gnu-gcc"
  fi
  log_message "compiling a static $arch binary (a few minutes, the first time)"
  # With --target, RUSTFLAGS does not apply to procedural macros, which cannot be linked statically.
  (cd "$repository_root" && RUSTFLAGS="-C target-feature=+crt-static" \
    cargo build --locked --release --bin configrollout ${PLUGIN:+--bin kubectl-configrollout} \
      --target "$target" --target-dir "$target_directory")
  [[ -z ${PLUGIN:-} ]] ||
    install -D "$target_directory/$target/release/kubectl-configrollout" "$PLUGIN"
}

if (($#)); then
  binary=$1
  [[ -f $binary ]] || exit_with_error "$binary is not a file"
else
  compile_binaries
  binary=$target_directory/$target/release/configrollout
fi

work_directory=$(mktemp -d)
trap 'chmod -R u+w "$work_directory"; rm -rf "$work_directory"' EXIT
umask 022
install -D "$binary" "$work_directory/context/rootfs/configrollout"
# ldd lists no library for a static binary.
for library in $(ldd "$binary" 2>/dev/null | grep -o '/[^ ]*'); do
  install -D "$library" "$work_directory/context/rootfs$library"
done

# Temporary storage leaves the user's images unchanged, and vfs needs no permission to mount.
buildah=(buildah --root "$work_directory/storage" --runroot "$work_directory/run"
  --storage-driver vfs)
image_id=$("${buildah[@]}" build --quiet --isolation chroot --platform "linux/$arch" \
  -f "$repository_root/Containerfile" "$work_directory/context")
"${buildah[@]}" push --quiet "$image_id" "docker-archive:$work_directory/image.tar:$image"
install -D -m 644 "$work_directory/image.tar" "$archive"
log_message "built $image for $arch; docs/install.md shows how to push or load it"
echo "$archive"
