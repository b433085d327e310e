#!/bin/bash
# usage: tests/fuzz/run.sh SECONDS [NAME ...]
# Builds the fuzz targets with clang, into build-fuzz/, and runs each (or each NAME) for SECONDS.
# A target starts from the files in seeds/NAME/, the words in NAME.dict and what earlier runs found.
# BATCHRING_FUZZ_SEED fixes the random choices.
# An input that fails is kept as build-fuzz/NAME-crash-*; give it to the target to replay it.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=${1:?usage: tests/fuzz/run.sh SECONDS [NAME ...]}
names=("${@:2}")

cmake -S . -B build-fuzz -G Ninja -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
    -DBATCHRING_TESTS=ON -DBATCHRING_SANITIZE=fuzzer-no-link,address,undefined >/dev/null
((${#names[@]})) || mapfile -t names < <(ninja -C build-fuzz -t targets all | sed -n 's/^bin.\(.*\)_fuzz:.*/\1/p')
cmake --build build-fuzz --target "${names[@]/%/_fuzz}" >build-fuzz/build.log ||
    { cat build-fuzz/build.log; exit 1; }

status=0
for name in "${names[@]}"; do
    arguments=(-max_total_time="$seconds" -timeout=60 -seed="${BATCHRING_FUZZ_SEED:-0}"
        -artifact_prefix="build-fuzz/$name-" "build-fuzz/corpus/$name")
    mkdir -p "build-fuzz/corpus/$name"
    [[ -d tests/fuzz/seeds/$name ]] && arguments+=("tests/fuzz/seeds/$name")
    [[ -f tests/fuzz/$name.dict ]] && arguments+=(-dict="tests/fuzz/$name.dict")
    if "build-fuzz/bin/${name}_fuzz" "${arguments[@]}" >"build-fuzz/$name.log" 2>&1; then
        echo "$name: $(grep -a DONE "build-fuzz/$name.log")"
    else
        tail -n 60 "build-fuzz/$name.log"
        echo "$name: FAILED"
        status=1
    fi
done
exit $status
