#!/bin/bash
# Installs what is missing on Debian or Ubuntu.
# Usage: deploy/setup.sh [build | test | ci]    Each includes the ones before it.
set -euo pipefail
cd "$(dirname "$0")/.."

build=(
    build-essential cmake ninja-build pkg-config protobuf-c-compiler file lowdown
    libarchive-dev libcsv-dev libutf8proc-dev libexif-dev libjansson-dev libjpeg-dev libjpeg-turbo-progs libpng-dev
    libprotobuf-c-dev librandom123-dev libstb-dev libsystemd-dev libtiff-dev libwebp-dev
    libgif-dev libxxhash-dev libyaml-dev libzmq3-dev
)
test=(
    libcriterion-dev libdlpack-dev patchelf xz-utils python3-dev python3-pip python3-venv zlib1g-dev
)
ci=(
    clang clang-format clang-tidy git libclang-rt-dev shellcheck
    debian-archive-keyring debootstrap man-db systemd-container
)

install() {
    local missing=() as_root=() package
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
        --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
}

if ! command -v apt-get >/dev/null; then
    echo "This script needs Debian or Ubuntu. Install the equivalents of these, then use cmake:" >&2
    echo "${build[*]}" >&2
    exit 1
fi
case ${1:-build} in
build) install "${build[@]}" ;;
test) install "${build[@]}" "${test[@]}" ;;
ci) install "${build[@]}" "${test[@]}" "${ci[@]}" ;;
*) echo "usage: $0 [build | test | ci]" >&2 && exit 2 ;;
esac
