#!/bin/bash
# With a CUDA 11 toolkit, CMake must configure a cpu-only build and name the version as the reason.
set -euo pipefail
toolkit=$(mktemp -d)
trap 'rm -rf "$toolkit"' EXIT

# A mock toolkit with every file that CMake looks for, so that only its version is wrong.
mkdir "$toolkit"/{bin,include}
touch "$toolkit/include/cudaTypedefs.h"
printf '#!/bin/sh\necho "Cuda compilation tools, release 11.8, V11.8.89"\n' |
    tee "$toolkit/bin/nvcc" >"$toolkit/bin/bin2c"
chmod +x "$toolkit"/bin/*

CUDA_HOME=$toolkit cmake -S "$(dirname "$0")/../.." -B "$toolkit/build" | tee "$toolkit/log"
grep -q 'CUDA 11.8, .* needs 12.0 or later.* serves cpu only' "$toolkit/log"
if grep -q WITH_CUDA "$toolkit/build/compile_commands.json"; then
    echo "the build compiles CUDA sources" && exit 1
fi
