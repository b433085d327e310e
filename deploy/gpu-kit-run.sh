#!/bin/bash
# The GPU kit's run.sh: every test and timing that needs a GPU, in under 8 minutes.
# Usage: run.sh [--sim] [STEP...]
# --sim rehearses on the simulated driver. The report goes to $OUT, or else to the current folder.
# shellcheck disable=SC2317 # the steps are called by name
set -uo pipefail

# Each step's seconds. What one leaves unused goes to the next. Timings come before the long tests,
# and the experiments, which may upset the driver, last.
steps=(host:4 kernels:15 feed:60 contracts:40 step:45 feed4:55 profile:15 sanitizer:55 chaos:40
    python:45 system:70 experiments:25)

# Streams that share a hardware queue would wait behind one that a test holds.
run_tests() { CUDA_DEVICE_MAX_CONNECTIONS=32 "$@"; }

step_host() {
    echo "commit $(cat COMMIT), $(nproc) cores, $(uname -sr), $(grep PRETTY /etc/os-release)"
    [[ $device == sim ]] && echo "finding host: the simulated driver; no figure means anything" &&
        return
    nvidia-smi --query-gpu=name,driver_version,memory.total,compute_mode,mig.mode.current \
        --format=csv,noheader | sed 's/^/finding host: /'
}

# Tests that watch the GPU's free memory run alone.
step_contracts() {
    local alone='crash/a_killed_owners_memory*' status=0
    BATCHRING_TEST_LAPS=$laps run_tests contract_tests --jobs "$jobs" --filter "!($alone)" || status=1
    run_tests contract_tests --jobs 1 --filter "@($alone)" && return $status
}
step_experiments() {
    gpu_experiments --jobs 1 --filter 'experiments/*' &&
        if has_modules jax torch >/dev/null; then hide_simulator && python3 tests/gpu/jax_experiment.py; fi
}
# Runs a command with some of the photos as its last arguments.
run_on_photos() { find "$photos" -iname '*.jp*g' -print0 | head -z -n 1000 | xargs -0 "$@"; }
step_kernels() { run_on_photos jpeg_bench && kernel_bench; }

# The second batch without an index, then a launch of the transform kernel.
step_profile() {
    [[ $device == gpu && $(command -v ncu) ]] || { echo "needs ncu and a real GPU" && return $SKIPPED; }
    local ncu=(ncu --clock-control none --set detailed --kill yes)
    run_on_photos "${ncu[@]}" --launch-skip 6 --launch-count 6 jpeg_bench &&
        "${ncu[@]}" --launch-skip 1 --launch-count 1 kernel_bench
}
step_system() { run_tests system_tests --jobs "$jobs" --timeout 60; }

# PyTorch and JAX cannot run on the simulated driver, so a rehearsal gives them the CPU.
hide_simulator() { [[ $device != sim ]] || unset LD_LIBRARY_PATH; }

step_chaos() {
    hide_simulator
    has_modules torch jax || return
    BATCHRING_TEST_DEVICE=$framework_device BATCHRING_TEST_FRAMEWORKS=1 BATCHRING_TEST_FAULTS=$faults \
        system_tests --verbose=1 --filter 'chaos/*' 2>&1 | grep -vE '^.SKIP.|Running [0-9]+ test'
}

step_python() {
    has_modules pytest PIL torchvision jax || return
    python3 -m pytest -q -p no:cacheprovider tests/python
}

bench() {
    hide_simulator
    has_modules PIL torchvision || return
    python3 "tests/bench/$1" "$photos" "${bench_flags[@]}" "${@:2}"
}
step_feed() {
    bench gpu_feed.py --seconds "$seconds" ${BATCHRING_BASELINE:+--baseline "$BATCHRING_BASELINE"}
}

use_four_cores() {
    local cores
    cores=$(python3 -c 'import os; print(*sorted(os.sched_getaffinity(0))[:4], sep=",")')
    taskset --cpu-list --pid "$cores" $$
}
step_feed4() { use_four_cores && step_feed; }
step_step() { use_four_cores && bench gpu_step.py --steps "$training_steps"; }

# The daemon expects some calls to fail.
checked_by() {
    compute-sanitizer --error-exitcode 1 --target-processes all --report-api-errors no --tool "$@"
}

# Runs a daemon under one of compute-sanitizer's tools, and has it use every path of its kernels.
sanitize() {
    local -x BATCHRING_SOCKET=$work/$1.socket
    local status=0 options
    # shellcheck disable=SC2016
    checked_by "$1" sh -c 'echo $$ >"$0" && exec batchringd' "$BATCHRING_SOCKET.pid" &
    local checker=$!
    while kill -0 $checker && ! batchring stats &>/dev/null; do sleep 0.2; done
    for options in 'mode=train' 'mode=eval size=33x21 dtype=uint8 layout=nhwc last_batch=pad' \
        'mode=train size=97 interpolation=bicubic dtype=bfloat16 augment=trivial_wide' \
        'mode=train size=50 dtype=float16 jitter=0.4,0.4,0.4,0.1 erase=0.5'; do
        # shellcheck disable=SC2086
        batchring pull "$photos" device=cuda jpeg_decoder=cuda batch_size=4 $options --batches 2 || status=1
    done
    kill "$(cat "$BATCHRING_SOCKET.pid")"
    wait $checker && return $status
}

step_sanitizer() {
    [[ $device == gpu && $(command -v compute-sanitizer) ]] ||
        { echo "needs compute-sanitizer and a real GPU" && return $SKIPPED; }
    local status=0 tool checks=()
    # A staging buffer is one allocation, which would hide an overrun. These tests give each of an
    # image's buffers its own.
    checked_by memcheck contract_tests --jobs 4 --filter '@(transform|jpeg)/*' &>"$work/boundscheck.log" &
    checks+=($!)
    for tool in memcheck racecheck synccheck; do
        sanitize $tool &>"$work/$tool.log" &
        checks+=($!)
    done
    for check in "${checks[@]}"; do wait "$check" || status=1; done
    tail -n 60 "$work"/*check.log
    return $status
}

has_modules() {
    python3 -c 'import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' \
        "$@" || { echo "needs Python with $*" && return $SKIPPED; }
}

SKIPPED=77
device=${BATCHRING_TEST_DEVICE:-}
kit=$(realpath "$(dirname "$0")")
photos=$kit/data/photos
jobs=$(($(nproc) / 2 + 1))
laps=100000 faults=20 seconds=2 training_steps=20 framework_device=gpu bench_flags=(--device cuda)
if [[ $device == sim ]]; then
    laps=100 faults=5 seconds=1 training_steps=2 framework_device=cpu
    bench_flags=(--device cpu --batch-size 4 --size 32)
fi
if [[ ${1:-} == --step ]]; then
    work=$PWD
    "step_$2"
    exit
fi

export BATCHRING_TEST_DEVICE=gpu
[[ ${1:-} == --sim ]] && BATCHRING_TEST_DEVICE=sim && shift
for name; do
    [[ " ${steps[*]}" == *" $name:"* ]] && continue
    echo "usage: $0 [--sim] [STEP...], where the steps are: ${steps[*]%:*}" >&2 && exit 2
done
mkdir -p "${OUT:=.}"
report=$(realpath "$OUT")/gpu-report.txt
work=$(mktemp -d /tmp/batchring-kit.XXXXXX)
# What a step leaves running would spoil the next one's timings. Some of it has its own session, but
# all of it runs in this private folder.
end_step() {
    for process in /proc/[0-9]*; do
        [[ $process != /proc/$$ && $process/cwd -ef $work ]] && kill -KILL "${process#/proc/}"
    done 2>/dev/null
}
trap 'end_step; rm -rf "$work"' EXIT
PATH=$PATH:$kit xz -dc "$kit/programs.tar.xz" | tar -x -C "$work" || exit
chmod 755 "$work"
cd "$work" || exit
export PATH=$work/build/bin:$PATH:/usr/local/cuda/bin PYTHONPATH=$work/python${PYTHONPATH:+:$PYTHONPATH}
export BATCHRING_TEST_DATA=$kit/data BATCHRING_SOCKET=$work/socket PYTHONUNBUFFERED=1
export XLA_PYTHON_CLIENT_PREALLOCATE=false
[[ $BATCHRING_TEST_DEVICE == sim ]] && export LD_LIBRARY_PATH=$work/build/lib/sim

# A test program that finds no GPU skips everything and still exits with 0.
outcome_of() {
    case $1 in
    124 | 137) echo "TIMED OUT" ;;
    "$SKIPPED") echo skipped ;;
    0) grep -qE 'THE DAEMON FAILED|Tested: 0 ' "$2" && echo FAILED || echo ok ;;
    *) echo FAILED ;;
    esac
}

due=0 logs=()
for step in "${steps[@]}"; do
    name=${step%:*} started=$SECONDS
    ((due += ${step#*:}))
    (($# == 0)) || [[ " $* " == *" $name "* ]] || continue
    # Steps named on the command line share the whole allowance.
    (($# == 0)) && limit=$((due - started)) || limit=$((450 / $#))
    echo "$name ..."
    timeout --signal INT --kill-after 2 $((limit > 1 ? limit : 1)) \
        bash "$kit/run.sh" --step "$name" </dev/null &>"$name.txt" &
    wait $! 2>/dev/null
    outcome=$(outcome_of $? "$name.txt")
    end_step
    totals=$(grep -aE 'Synthesis|[0-9]+ (passed|failed)|^needs ' "$name.txt" | head -n 1)
    printf '%-12s %-10s %4d s  %s\n' "$name" "$outcome" $((SECONDS - started)) \
        "${totals#*Synthesis: }" >>table
    logs+=("$name.txt")
    tail -n +1 table "${logs[@]}" >"$report"
done

{ grep -ahE '^finding' "${logs[@]}"; grep -ahE '^(\[FAIL\]|FAILED)' "${logs[@]}" | head -n 20; } >findings
tail -n +1 table findings "${logs[@]}" >"$report"
cat findings table
echo "Commit $(cat COMMIT), $SECONDS s. The report is $report"
! grep -qE 'FAILED|TIMED OUT' table
