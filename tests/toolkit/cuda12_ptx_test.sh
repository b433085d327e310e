#!/bin/bash
# Assembles each embedded PTX image with ptxas from CUDA 12.0, in place of that release's driver.
# Usage: tests/toolkit/cuda12_ptx_test.sh BUILD_DIRECTORY    Fetches NVIDIA's wheel from PyPI.
set -euo pipefail
build_directory=$1
mapfile -t images < <(find "$build_directory" -name '*.images')
if ((${#images[@]} == 0)); then
    echo "$build_directory has no kernel images; build it with the CUDA Toolkit" >&2 && exit 1
fi

temporary=$(mktemp -d)
trap 'rm -rf "$temporary"' EXIT
PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --no-deps \
    --target "$temporary" nvidia-cuda-nvcc-cu12==12.0.76
ptxas=$temporary/nvidia/cuda_nvcc/bin/ptxas

for image in "${images[@]}"; do
    ptx=${image%.images}.ptx
    for architecture in sm_75 sm_80 sm_86 sm_89 sm_90; do
        "$ptxas" -arch=$architecture "$ptx" -o "$temporary/kernels.cubin"
    done
    # The driver is free to fuse a multiply and an add that have no rounding modifier, and the
    # results would then differ from the cpu device's.
    if grep -E '\b(add|sub|mul)(\.ftz)?(\.sat)?\.f(16|32|64)' "$ptx"; then
        echo "$ptx has arithmetic that the driver may fuse" >&2 && exit 1
    fi
    echo "ptxas 12.0 accepts $ptx"
done
