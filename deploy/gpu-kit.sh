#!/bin/bash
# Builds gpu-kit/: the programs, tests and benchmarks, for an offline GPU host with only the driver.
# Usage: deploy/gpu-kit.sh DATA [BUILD]
# DATA has photos/, an image folder of JPEGs, and perhaps formats/; or is itself such an image folder.
set -euo pipefail
die() { echo "$0: $*" >&2 && exit 1; }
[[ -d ${1:-} ]] || die "usage: $0 DATA [BUILD], where DATA is a folder of photos"
data=$(realpath "$1")
root=$(realpath "$(dirname "$0")/..")
build=$(realpath -m "${2:-$root/build}")
kit=$root/gpu-kit
limit_mb=45

cd "$root"
deploy/setup.sh test
cmake -S . -B "$build" -G Ninja -DBATCHRING_TESTS=ON | grep 'serves cpu and cuda' ||
    die "the kit needs the CUDA Toolkit"
cmake --build "$build"

tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
git ls-files -z | xargs -0 cp -P --parents -t "$tree"
mkdir "$tree/build"
cp -a "$build/bin" "$build/lib" "$tree/build"
git describe --always --dirty >"$tree/COMMIT"

# The host's own C and C++ libraries must serve, because the driver and PyTorch load them too.
cd "$tree/build"
binaries() { find bin lib -type f ! -name python_trainer; }
binaries | xargs ldd | awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u |
    grep -vE "/lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|z|cuda|batchring)\.so|^$tree" |
    xargs cp -L -t lib
binaries | while read -r file; do
    strip --strip-debug "$file"
    # shellcheck disable=SC2016
    patchelf --set-rpath '$ORIGIN:$ORIGIN/..:$ORIGIN/../lib' "$file"
done

# The wheel is unpacked here, where it compresses with the rest.
cd "$root"
PIP_ROOT_USER_ACTION=ignore /usr/bin/python3 -m pip install --quiet --no-compile --no-deps \
    --target "$tree/python" "$(tests/python/run.sh wheel)"
rm -r "$tree/python/bin"

# libarchive brings ICU's 30 MB of tables for its XAR reader, which batchring never turns on.
find "$tree" -name 'libicudata*' ! -name '*.txt' | while read -r file; do
    symbol=$(nm -D --defined-only "$file" | grep -o 'icudt.*')
    cc -shared -x c - -Wl,-soname,"${file##*/}" -o "$file" <<<"const char ${symbol}[64];"
done

rm -rf "$kit"
mkdir -p "$kit/data"
tar -C "$tree" -c . | xz --x86 --lzma2=preset=3,dict=64MiB >"$kit/programs.tar.xz"
cp "$(command -v xz)" "$kit"
cp "$root/deploy/gpu-kit-run.sh" "$kit/run.sh"
if [[ -d $data/photos ]]; then
    cp -rL "$data/photos" "$kit/data"
    [[ ! -d $data/formats ]] || cp -rL "$data/formats" "$kit/data"
else
    cp -rL "$data" "$kit/data/photos"
fi
chmod -R u+w "$kit"

mb=$(du -s --apparent-size --block-size=MB "$kit" | cut -dM -f1)
((mb <= limit_mb)) || die "$kit has $mb MB, and the limit is $limit_mb; give it fewer photos"
echo "$kit has $mb MB. Copy it to the GPU host and run its run.sh."
