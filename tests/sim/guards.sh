#!/bin/bash
# Shows that the lifetime tests can fail: in a copy of the tree, takes out one guard at a time and
# runs the tests that it is there for. Usage: tests/sim/guards.sh [PATTERN]
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
pattern=${1:-}
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cd "$root"
git ls-files -z | xargs -0 cp -P --parents -t "$copy"
cd "$copy"
sed -i 's/WAIT_MS = [0-9]*/WAIT_MS = 10000/' tests/support/rig.h
cmake -S . -B build -G Ninja -DBATCHRING_TESTS=ON | grep 'serves cpu and cuda'
export BATCHRING_TEST_DEVICE=sim LD_LIBRARY_PATH=$copy/build/lib/sim

build() { cmake --build build --target system_tests sim_cuda >log || { cat log && exit 1; }; }
# As ctest judges. A filter that selects nothing counts as passing, so that it is noticed below.
passes() {
    timeout 60 build/bin/system_tests --filter "$1*" &>log && ! grep -q 'THE DAEMON FAILED' log
}

# Nothing if the test only ran out of time, as it might on a busy machine with its guard in place.
reason() {
    {
        grep 'simulated CUDA' log
        grep -E 'CRASH|DAEMON FAILED' log
        grep -i -A 2 -m 1 'assertion failed' log | tail -n 1
    } |
        sed -n '1s/^\(\[----\]\)\? *\(.\{1,130\}\).*/\2/p'
}

missed=0
# without GUARD FILE SED-SCRIPT TEST...
without() {
    local guard=$1 file=$2 edit=$3 test
    shift 3
    [[ $guard =~ $pattern ]] || return 0
    echo "without $guard"
    build
    for test; do passes "$test" || { cat log && echo "$test fails anyway" && exit 1; }; done
    sed -i "$edit" "$file"
    ! cmp -s "$file" "$root/$file" || { echo "$file no longer has the guard" && exit 1; }
    build
    for test; do
        if passes "$test"; then
            echo "    STILL PASSES: $test" && missed=1
        else
            why=$(reason || true)
            echo "    fails: $test: ${why:-FOR NO STATED REASON}"
            [[ $why ]] || missed=1
        fi
    done
    cp "$root/$file" "$file"
}

cuda=daemon/device/cuda client=client/mapping_cuda.c ring=daemon/ring/ring.c

without "a staging buffer's wait for its last reader" $cuda/staging_buffer.c \
    's/cu.EventSynchronize(buffer->completion_event)/CUDA_SUCCESS/' \
    lifetime/staging_is_not_reused lifetime/bitstreams_are_not_reused lifetime/scratch_is_not_reused \
    lifetime/decoder_scratch_is_not_reused
without "the download of results before the completion event" $cuda/staging_buffer.c \
    's/^    struct mirrored_memory results =/cu.EventRecord(buffer->completion_event, buffer->stream);&/
     s/result ? result : cu.EventRecord.*/result;/' lifetime/results_are_not_read

without "a slot's wait for its copies to other GPUs" daemon/ring/scheduler.h 's/ && slot->copies == 0//' \
    lifetime/a_slot_is_not_refilled_under

without "several staging buffers" $cuda/staging_pool.c 's/BUFFER_COUNT = [0-9]*/BUFFER_COUNT = 1/' \
    lifetime/batches_overlap
without "a loop that only queries" $cuda/slots.c 's/cu.EventQuery(/cu.EventSynchronize(/' \
    lifetime/the_loop_acquire_and_release
without "a release that does not wait" $client \
    's/cu.EventRecord(gpu->drained\[credit\], last)/cu.StreamSynchronize(last)/' \
    lifetime/the_loop_acquire_and_release

without "the daemon's query of the release event" $ring 's/if (!recorded)/if (true)/' \
    lifetime/a_stream_held_after_release lifetime/copy_release lifetime/batches_held_together \
    lifetime/a_shared_slot
without "the trainer's record of the release event" $client 's/!result && tell_daemon/false/' \
    lifetime/a_stream_held_after_release
without "the acknowledgment before the query" $ring \
    's/lease->state != LEASE_RELEASED/lease->state < LEASE_ANNOUNCED/' \
    lifetime/a_held_batch_is_not_refilled
without "the refusal of a captured stream" $client \
    's/capture != CU_STREAM_CAPTURE_STATUS_NONE/false/' lifetime/a_stream_that_is_being_captured

without "a wait for the batch's own ready event alone" $client \
    's/return leave(cu.StreamWaitEvent(stream, slot->ready/for (uint32_t i = 0; i < mapping->slot_count; i++) if (mapping->slots[i].ready) cu.StreamWaitEvent(stream, mapping->slots[i].ready, 0); &/' \
    lifetime/a_batch_is_usable_while_a_later_ones_ready
without "the ready event before the announcement" $cuda/completion_thread.c \
    's/cu.EventQuery(slot->ready)/CUDA_SUCCESS/' lifetime/a_batch_is_usable_while_a_later_ones_ready

without "the join of a batch's streams" $client 's/i = 1; !result && i < count/i = 1; false/' \
    lifetime/a_batch_on_three_streams
without "the legacy stream for per-thread ones" $client 's/? CU_STREAM_LEGACY : stream/? stream : stream/' \
    lifetime/another_thread_may_release

without "the end of a dead trainer's pending leases" $ring \
    's/leases\[i\].state != LEASE_FREE/& \&\& subscription->leases[i].state != LEASE_RELEASED/' \
    gpu_endings/a_trainer_killed
without "mapping for as long as a batch is held" client/attachment.c 's/attachment->held > 0 ||//' \
    gpu_endings/a_held_batch_survives gpu_endings/a_daemon_that_is_told_to_stop
without "mapping for as long as reads are queued" $client 's/return drained;/return true;/' \
    gpu_endings/a_dead_daemons_ring gpu_endings/close_keeps_the_ring
without "unmapping before the goodbye" $client 's/cu.IpcCloseMemHandle(.*);/;/' \
    gpu_endings/close_keeps_the_ring
without "the exit on a broken context" $cuda/gpu.c 's/log_fatal("%s has failed/log_line(LOG_ERR, "%s has failed/' \
    gpu_endings/a_sticky_error gpu_endings/a_gpu_lost_while_idle

without "the drain before the daemon exits" daemon/main.c 's/!cuda_drain(GPU_DRAIN_TIMEOUT_MS)/false/' \
    gpu_context/sigterm_times_out
without "the CPU decoder for what the kernels refuse" $cuda/staging_buffer.c \
    's/!jpeg_result_is_valid(entry->jpeg_result.host)/false/' cuda/damage_is_named cuda/a_file_that_the_kernels

exit $missed
