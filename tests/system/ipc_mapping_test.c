/* Acquire and release leave the opening and closing of IPC handles to another thread. */
#ifdef WITH_CUDA
#include "tests/gpu/gpu.h"
#include "tests/sim/sim.h"
#include "tests/support/faults.h"

#include <unistd.h>

SYSTEM_SUITE(ipc_mapping);

enum { SHORT_TIMEOUT_MS = 10, OTHER_EPOCH = 1000 };

static char *dataset;
static br_loader *loader;
static struct sim_calls calls_after_open;

static void set_up_loader(void)
{
    rig_only_on(RIG_SIM);
    gpu_open_or_skip();
    dataset = dataset_make("set", FAULT_SAMPLES, 2);
    daemon_start("");
    loader = loader_open(dataset, FAULT_RECIPE " hold=2");
    calls_after_open = sim_calls_of(getpid(), gettid());
}

static void assert_no_blocking_calls(void)
{
    struct sim_calls calls = sim_calls_of(getpid(), gettid());
    cr_assert(calls.blocking == calls_after_open.blocking &&
                  calls.allocating == calls_after_open.allocating,
              "the trainer's thread called %s", calls.latest);
}

static void add_trainer(int epoch)
{
    int64_t slot_count = rings_total("slots");
    process_start("batchring pull %s device=cuda " FAULT_RECIPE " epoch=%d --step-ms 1000000",
                  dataset, epoch);
    EVENTUALLY(rings_total("slots") > slot_count);
}

/* With the old slots all lent, the new trainer's batches of OTHER_EPOCH occupy the new segment. */
static void add_occupied_segment(void)
{
    EVENTUALLY(rings_total("lent") == rings_total("slots"));
    add_trainer(OTHER_EPOCH);
    EVENTUALLY(rings_total("lent") == rings_total("slots"));
}

/* Asserts that br_acquire times out, and returns whether the daemon has sent a lease. */
static bool receive_lease_and_time_out(void)
{
    const br_batch *batch = NULL;
    ASSERT_FAILS(br_acquire(loader, NULL, SHORT_TIMEOUT_MS, &batch), BR_TIMEOUT, "next batch");
    return loader->attachment->leases.count > 0;
}

static void block_on_new_segment(void)
{
    sim_hold(getpid(), SIM_IPC_CALLS, 0);
    add_occupied_segment();
    ASSERT_OK(br_seek(loader, OTHER_EPOCH, 0));
    EVENTUALLY(receive_lease_and_time_out());
    sim_await_held(getpid(), SIM_IPC_CALLS);
}

/* Compares the loader's next batches with a new loader's. */
static void assert_next_batches_are_correct(void)
{
    uint64_t epoch = 0, position = 0;
    br_tell(loader, &epoch, &position);
    br_loader *reference = loader_open(dataset, FAULT_RECIPE);
    ASSERT_OK(br_seek(reference, epoch, position));
    for (int i = 0; i < 20; i++)
        cr_assert_eq(next_hash(loader), next_hash(reference), "batch %d", i);
    br_close(reference);
}

Test(ipc_mapping, a_new_segment_is_opened_on_another_thread)
{
    set_up_loader();
    uint64_t imported_bytes = sim_usage_of(getpid()).imported_bytes;
    add_occupied_segment();
    ASSERT_OK(br_seek(loader, OTHER_EPOCH, 0));
    batch_release(loader, batch_acquire(loader));
    cr_assert_gt(sim_usage_of(getpid()).imported_bytes, imported_bytes);
    assert_no_blocking_calls();
    br_close(loader);
}

Test(ipc_mapping, acquire_times_out_while_an_open_blocks_and_loses_no_batch)
{
    set_up_loader();
    const br_batch *held = batch_acquire(loader), *batch = NULL;
    block_on_new_segment();
    add_trainer(2 * OTHER_EPOCH); /* its segment queues behind the blocked one */
    batch_release(loader, held);
    ASSERT_FAILS(br_acquire(loader, NULL, SHORT_TIMEOUT_MS, &batch), BR_TIMEOUT, "next batch");
    sim_resume(getpid(), SIM_IPC_CALLS);
    batch_release(loader, batch_acquire(loader));
    assert_no_blocking_calls();
    assert_next_batches_are_correct();
    br_close(loader);
}

Test(ipc_mapping, mapped_slots_are_served_while_an_open_blocks)
{
    set_up_loader();
    sim_hold(getpid(), SIM_IPC_CALLS, 0);
    add_occupied_segment();
    for (int i = 0; i < 20; i++)
        batch_release(loader, batch_acquire(loader));
    sim_await_held(getpid(), SIM_IPC_CALLS);
    sim_resume(getpid(), SIM_IPC_CALLS);
    br_close(loader);
}

Test(ipc_mapping, close_unmaps_a_segment_that_was_being_opened)
{
    set_up_loader();
    block_on_new_segment();
    sim_resume(getpid(), SIM_IPC_CALLS);
    br_close(loader);
    cr_assert_eq(sim_usage_of(getpid()).imported_bytes, 0);
    EVENTUALLY(daemon_count("subscriptions") == 1);
}

Test(ipc_mapping, the_daemon_may_die_while_an_open_blocks)
{
    set_up_loader();
    block_on_new_segment();
    daemon_stop(SIGKILL);
    daemon_start("");
    const br_batch *batch = NULL;
    ASSERT_FAILS(br_acquire(loader, NULL, SHORT_TIMEOUT_MS, &batch), BR_TIMEOUT, " ms");
    sim_resume(getpid(), SIM_IPC_CALLS);
    assert_next_batches_are_correct();
    br_close(loader);
    cr_assert_eq(sim_usage_of(getpid()).imported_bytes, 0);
}

Test(ipc_mapping, a_restart_is_handled_on_another_thread)
{
    set_up_loader();
    uint64_t ring_bytes = sim_usage_of(getpid()).imported_bytes;
    const br_batch *held = batch_acquire(loader);
    daemon_stop(SIGKILL);
    daemon_start("");
    batch_release(loader, batch_acquire(loader));
    batch_release(loader, held);
    EVENTUALLY(cu.StreamQuery(NULL) == CUDA_SUCCESS); /* the old ring is drained */
    batch_release(loader, batch_acquire(loader));
    cr_assert_eq(sim_usage_of(getpid()).imported_bytes, ring_bytes);
    assert_no_blocking_calls();
    assert_next_batches_are_correct();
    br_close(loader);
}
#endif
