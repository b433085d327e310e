/* No buffer is reused while GPU work may still read it, and nobody waits on the host to make sure.
 * Each test forces the bad order of events. tests/sim/guards.sh shows that each can fail. */
#ifdef WITH_CUDA
#include "common/layout.h"
#include "tests/gpu/late_read.h"
#include "tests/sim/sim.h"
#include "tests/support/rig.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

SYSTEM_SUITE(lifetime);

enum { BATCHES = 16 };
/* Time for a faulty daemon to do its damage. A right one passes with any value. */
enum { CHANCE_MS = 100 };

static pid_t daemon_pid;
static char *dataset;
static br_loader *loader;
static CUstream free_stream; /* never held */

static br_loader *open_feed(const char *options)
{
    return loader_open(
        dataset, text("mode=train batch_size=4 size=16 cache=none jpeg_decoder=cuda timeout=%d %s",
                      WAIT_MS / 1000, options));
}

static void begin(const char *options)
{
    gpu_open_or_skip();
    free_stream = gpu_stream();
    dataset = dataset_make("set", 24, 2);
    daemon_pid = daemon_start("");
    loader = open_feed(options);
}

static const br_batch *acquire_on(CUstream stream)
{
    const br_batch *batch = NULL;
    ASSERT_OK(br_acquire(loader, stream, WAIT_MS, &batch));
    return batch;
}

static void hashes_read(br_loader *from, uint64_t hashes[BATCHES])
{
    for (int i = 0; i < BATCHES; i++)
        hashes[i] = next_hash(from);
    ring_lap(from, free_stream);
}

/* Staging and scratch memory wait for their last reader. */

/* The feeds together want more batches in flight than the daemon has staging for. */
static void overrun_while_holding(enum sim_work work, uint32_t more, const char *decoder)
{
    rig_only_on(RIG_SIM);
    const char *options = text("crop=none jpeg_decoder=%s", decoder);
    begin(options);
    br_loader *loaders[] = {loader, open_feed(text("%s seed=1", options)),
                            open_feed(text("%s seed=2", options)),
                            open_feed(text("%s seed=3", options))};
    uint64_t hashes[COUNT_OF(loaders)][BATCHES];
    for (size_t i = 0; i < COUNT_OF(loaders); i++)
        hashes_read(loaders[i], hashes[i]);
    sim_hold(daemon_pid, work, more);
    for (size_t i = 0; i < COUNT_OF(loaders); i++)
        ASSERT_OK(br_seek(loaders[i], 0, 0));
    sim_await_held(daemon_pid, work);
    clock_sleep_ms(CHANCE_MS);
    sim_resume(daemon_pid, work);
    for (size_t i = 0; i < COUNT_OF(loaders); i++) {
        for (int k = 0; k < BATCHES; k++)
            cr_assert_eq(next_hash(loaders[i]), hashes[i][k], "feed %zu, batch %d", i, k);
        br_close(loaders[i]);
    }
}

Test(lifetime, staging_is_not_reused_under_a_held_copy)
{
    overrun_while_holding(SIM_COPIES, 0, "cpu");
}

Test(lifetime, bitstreams_are_not_reused_under_a_held_upload)
{
    overrun_while_holding(SIM_COPIES, 0, "cuda");
}

/* Each buffer has seven launches, so some are held part of the way through them. */
Test(lifetime, decoder_scratch_is_not_reused_under_a_held_kernel)
{
    overrun_while_holding(SIM_KERNELS, 6, "cuda");
}

Test(lifetime, scratch_is_not_reused_under_a_held_kernel)
{
    overrun_while_holding(SIM_KERNELS, 0, "cpu");
}

/* The verdict on a file, and its seek points, come back in a copy that follows the kernels. */
Test(lifetime, results_are_not_read_under_a_held_download)
{
    rig_only_on(RIG_SIM);
    begin("");
    size_t size = 0;
    uint8_t *bytes = jpeg_make((struct jpeg_style){.width = 160, .height = 160}, &size);
    char *truncated = text("%s/truncated", scratch_dir());
    file_write(text("%s/a/half.jpg", truncated), bytes, size / 2);
    free(bytes);
    ring_lap(loader, free_stream); /* leaves the verdict "valid" in the buffers */
    sim_hold(daemon_pid, SIM_COPIES, 1);
    br_loader *other = loader_open(truncated, "mode=eval size=64 jpeg_decoder=cuda");
    sim_await_held(daemon_pid, SIM_COPIES);
    clock_sleep_ms(CHANCE_MS);
    sim_resume(daemon_pid, SIM_COPIES);
    const br_batch *batch = NULL;
    ASSERT_FAILS(br_acquire(other, NULL, WAIT_MS, &batch), BR_BAD_SAMPLE, "half.jpg");
    br_close(other);
    br_close(loader);
}

Test(lifetime, a_slot_is_not_refilled_under_a_held_copy_to_another_gpu)
{
    rig_only_on(RIG_SIM);
    setenv("BATCHRING_SIM_GPUS", "2", 1);
    begin("");
    const br_batch *batch = acquire_on(free_stream);
    uint64_t hash = batch_hash(loader, batch);
    sim_hold(daemon_pid, SIM_PEER_COPIES, 0);
    br_loader *other = open_feed("device=cuda:1");
    sim_await_held(daemon_pid, SIM_PEER_COPIES);
    for (int i = 0; batch && i < BATCHES; i++) {
        ASSERT_OK(br_release(loader, batch, free_stream));
        if (br_acquire(loader, free_stream, 5 * CHANCE_MS, &batch))
            batch = NULL; /* the copies hold every slot */
    }
    sim_resume(daemon_pid, SIM_PEER_COPIES);
    cr_assert_eq(next_hash(other), hash);
    br_close(other);
    br_close(loader);
}

/* Each batch has its own ready event. */

/* Leaves the loader before its second batch, which is ready, with a later batch's fill held.
 * Returns the other trainer that vouches for that. */
static br_loader *hold_a_later_fill(enum sim_work work, uint32_t more)
{
    br_loader *scout = open_feed("hold=2");
    batch_acquire(scout);
    batch_acquire(scout); /* the loader's second batch is the same slot */
    const br_batch *batch = acquire_on(free_stream);
    clock_sleep_ms(CHANCE_MS); /* for the ring to fill, so that the hold meets one fill alone */
    sim_hold(daemon_pid, work, more);
    ASSERT_OK(br_release(loader, batch, free_stream));
    sim_await_held(daemon_pid, work);
    return scout;
}

/* Takes every batch that the daemon will lend, and compares them with a second reading. */
static void read_up_to_a_held_fill(enum sim_work work, uint32_t more)
{
    rig_only_on(RIG_SIM);
    begin("hold=2");
    br_loader *scout = hold_a_later_fill(work, more);
    uint64_t hashes[BATCHES];
    const br_batch *batch = NULL;
    int count = 0;
    while (!br_acquire(loader, free_stream, count ? CHANCE_MS : WAIT_MS, &batch)) {
        EVENTUALLY(cu.StreamQuery(free_stream) == CUDA_SUCCESS);
        cr_assert_lt(count, BATCHES, "a batch was lent before its fill was complete");
        hashes[count++] = batch_hash(loader, batch);
        ASSERT_OK(br_release(loader, batch, free_stream));
    }
    cr_assert_gt(count, 0, "%s", br_error());
    sim_resume(daemon_pid, work);
    ASSERT_OK(br_seek(loader, 0, br_describe(loader)->batch_size));
    for (int i = 0; i < count; i++)
        cr_assert_eq(next_hash(loader), hashes[i], "batch %d", i + 1);
    br_close(scout);
    br_close(loader);
}

Test(lifetime, a_batch_is_usable_while_a_later_ones_kernel_is_held)
{
    read_up_to_a_held_fill(SIM_KERNELS, 0);
}

/* A fill is an upload, kernels, a download, and a last copy that the ready event follows. */
Test(lifetime, a_batch_is_usable_while_a_later_ones_ready_event_is_pending)
{
    read_up_to_a_held_fill(SIM_COPIES, 2);
}

/* The daemon never overtakes a trainer's stream. */

Test(lifetime, a_stream_held_after_release_still_reads_the_right_bytes)
{
    struct late_read read = late_read_make();
    begin("");
    /* From the second lap on, the release event starts out complete. */
    for (int lap = 0; lap < 3; lap++) {
        const br_batch *batch = acquire_on(read.stream);
        late_read_start(&read, loader, batch);
        ASSERT_OK(br_release(loader, batch, read.stream));
        ring_lap(loader, free_stream);
        late_read_finish(&read);
    }
    br_close(loader);
}

Test(lifetime, a_held_batch_is_not_refilled_although_its_release_event_is_complete)
{
    begin("hold=2");
    ring_lap(loader, free_stream);
    const br_batch *batch = acquire_on(free_stream);
    uint64_t hash = batch_hash(loader, batch);
    ring_lap(loader, free_stream);
    cr_assert_eq(batch_hash(loader, batch), hash);
    br_close(loader);
}

Test(lifetime, a_shared_slot_waits_for_its_slowest_trainer)
{
    struct late_read read = late_read_make();
    begin("");
    br_loader *other = open_feed("");
    const br_batch *batch = acquire_on(read.stream), *same = batch_acquire(other);
    cr_assert_eq(batch->fields[0].tensor.data, same->fields[0].tensor.data, "not shared");
    late_read_start(&read, loader, batch);
    ASSERT_OK(br_release(loader, batch, read.stream));
    EVENTUALLY(daemon_count("samples_served") > 0); /* from now on, only the event guards it */
    batch_release(other, same);
    ring_lap(other, free_stream);
    late_read_finish(&read);
    br_close(other);
    br_close(loader);
}

Test(lifetime, copy_release_returns_before_the_copy_and_the_slot_waits_for_it)
{
    struct late_read read = late_read_make();
    begin("");
    CUdeviceptr own = 0;
    CU(MemAlloc(&own, LATE_READ_BYTES));
    const br_batch *batch = acquire_on(free_stream);
    void *targets[FIELDS_MAX] = {0};
    targets[br_field_find(batch, "image") - batch->fields] = (void *)(uintptr_t)own;
    late_read_hold(&read, loader, batch);
    ASSERT_OK(br_copy_release(loader, batch, targets, read.stream));
    ring_lap(loader, free_stream);
    late_read_queue(&read, (void *)(uintptr_t)own);
    late_read_finish(&read);
    br_close(loader);
}

Test(lifetime, batches_held_together_may_be_released_in_any_order)
{
    struct late_read reads[] = {late_read_make(), late_read_make(), late_read_make()};
    const br_batch *batches[COUNT_OF(reads)];
    begin("hold=4");
    for (size_t i = 0; i < COUNT_OF(reads); i++) {
        batches[i] = acquire_on(reads[i].stream);
        late_read_start(&reads[i], loader, batches[i]);
    }
    for (size_t turn = 0; turn < COUNT_OF(reads); turn++) {
        size_t i = (turn + 2) % COUNT_OF(reads);
        ASSERT_OK(br_release(loader, batches[i], reads[i].stream));
        ring_lap(loader, free_stream);
    }
    for (size_t i = 0; i < COUNT_OF(reads); i++) {
        late_read_finish(&reads[i]);
        ring_lap(loader, free_stream);
    }
    br_close(loader);
}

/* A batch is free only when all its streams are done. */

Test(lifetime, a_batch_on_three_streams_waits_for_whichever_is_last)
{
    struct late_read reads[] = {late_read_make(), late_read_make(), late_read_make()};
    begin("");
    for (size_t late = 0; late < COUNT_OF(reads); late++) {
        const br_batch *batch = acquire_on(reads[0].stream);
        ASSERT_OK(br_add_stream(loader, batch, reads[1].stream));
        late_read_start(&reads[late], loader, batch);
        ASSERT_OK(br_release(loader, batch, reads[2].stream));
        ring_lap(loader, free_stream);
        late_read_finish(&reads[late]);
    }
    br_close(loader);
}

static void *release_on_own_stream(void *batch)
{
    return br_release(loader, batch, CU_STREAM_PER_THREAD) ? NULL : batch;
}

Test(lifetime, another_thread_may_release_what_was_read_on_a_per_thread_stream)
{
    struct late_read read = late_read_make();
    read.stream = CU_STREAM_PER_THREAD;
    begin("");
    const br_batch *batch = acquire_on(read.stream);
    late_read_start(&read, loader, batch);
    pthread_t thread = 0;
    void *released = NULL;
    cr_assert_eq(pthread_create(&thread, NULL, release_on_own_stream, (void *)batch), 0);
    cr_assert(pthread_join(thread, &released) == 0 && released);
    ring_lap(loader, free_stream);
    late_read_finish(&read);
    br_close(loader);
}

Test(lifetime, a_stream_that_is_being_captured_is_refused)
{
    begin("hold=2");
    const br_batch *batch = acquire_on(free_stream), *next = NULL;
    cr_assert_eq(gpu_capture(free_stream, true), CUDA_SUCCESS);
    ASSERT_FAILS(br_acquire(loader, free_stream, WAIT_MS, &next), BR_INVALID, "CUDA graph");
    ASSERT_FAILS(br_release(loader, batch, free_stream), BR_INVALID, "CUDA graph");
    cr_assert_eq(gpu_capture(free_stream, false), CUDA_SUCCESS);
    ASSERT_OK(br_release(loader, batch, free_stream));
    cr_assert_eq(acquire_on(free_stream)->step, 1);
    br_close(loader);
}

/* Nothing waits on the host. */

Test(lifetime, batches_overlap_and_the_loop_answers_while_kernels_are_held)
{
    rig_only_on(RIG_SIM);
    begin("");
    sim_hold(daemon_pid, SIM_KERNELS, 0);
    ASSERT_OK(br_seek(loader, 100, 0));
    EVENTUALLY(sim_usage_of(daemon_pid).held[SIM_KERNELS] >= 2);
    const br_batch *batch = NULL;
    ASSERT_FAILS(br_acquire(loader, free_stream, 10, &batch), BR_TIMEOUT, "did not come");
    cr_assert_eq(daemon_count("subscriptions"), 1);
    sim_resume(daemon_pid, SIM_KERNELS);
    cr_assert_eq(acquire_on(free_stream)->epoch, 100);
    br_close(loader);
}

static void assert_no_calls_since(struct sim_calls before, pid_t process, pid_t thread)
{
    struct sim_calls now = sim_calls_of(process, thread);
    cr_assert(now.blocking == before.blocking && now.allocating == before.allocating,
              "%s made %u blocking and %u allocating calls, the latest %s",
              process == daemon_pid ? "the daemon's loop" : "the trainer",
              now.blocking - before.blocking, now.allocating - before.allocating, now.latest);
}

Test(lifetime, the_loop_acquire_and_release_neither_block_nor_allocate)
{
    rig_only_on(RIG_SIM);
    begin("");
    CUstream second = gpu_stream();
    CUdeviceptr own = 0;
    CU(MemAlloc(&own, LATE_READ_BYTES));
    void *targets[FIELDS_MAX] = {(void *)(uintptr_t)own};
    struct sim_calls trainer = sim_calls_of(getpid(), gettid());
    struct sim_usage before = sim_usage_of(daemon_pid);
    for (int i = 0; i < 30; i++) {
        const br_batch *batch = acquire_on(free_stream);
        ASSERT_OK(br_add_stream(loader, batch, second));
        if (i % 10 == 9)
            ASSERT_OK(br_seek(loader, (uint64_t)i, 0));
        ASSERT_OK(i % 2 ? br_release(loader, batch, NULL)
                        : br_copy_release(loader, batch, targets, second));
    }
    assert_no_calls_since(trainer, getpid(), gettid());
    struct sim_usage after = sim_usage_of(daemon_pid);
    cr_assert(after.device_bytes == before.device_bytes &&
                  after.pinned_bytes == before.pinned_bytes && after.events == before.events &&
                  after.streams == before.streams,
              "the daemon allocated after the subscription");
    br_close(loader);

    /* The loop leaves even subscribing and leaving to other threads. */
    EVENTUALLY(sim_usage_of(daemon_pid).device_bytes < before.device_bytes);
    assert_no_calls_since((struct sim_calls){0}, daemon_pid, daemon_pid);
}
#endif
