/* When the daemon has a context on a GPU, and what a GPU that stops responding holds up. */
#ifdef WITH_CUDA
#include "tests/gpu/gpu.h"
#include "tests/sim/sim.h"
#include "tests/support/rig.h"

#include <stdlib.h>
#include <unistd.h>

SYSTEM_SUITE(gpu_context);

#define OPTIONS "mode=train batch_size=4 size=16 cache=none"

Test(gpu_context, exclusive_process_mode_is_refused_before_a_context_is_created)
{
    rig_only_on(RIG_SIM);
    setenv("BATCHRING_SIM_COMPUTE_MODE", text("%d", CU_COMPUTEMODE_EXCLUSIVE_PROCESS), 1);
    pid_t daemon = daemon_start("");
    char *dataset = dataset_make("set", 8, 2);
    br_loader *loader = NULL;
    ASSERT_FAILS(loader_try(dataset, OPTIONS, &loader), BR_DEVICE, "device=cpu");
    cr_assert_eq(sim_usage_of(daemon).context_count, 0);
    loader = loader_open(dataset, OPTIONS " device=cpu");
    next_hash(loader);
    br_close(loader);
}

Test(gpu_context, each_gpu_is_released_after_its_last_ring_and_can_be_opened_again)
{
    rig_only_on(RIG_SIM);
    setenv("BATCHRING_SIM_GPUS", "2", 1);
    pid_t daemon = daemon_start("");
    char *dataset = dataset_make("set", 8, 2);
    br_loader *first = loader_open(dataset, OPTIONS " device=cuda:0");
    uint64_t expected = next_hash(first);
    for (int i = 0; i < 3; i++) {
        br_loader *second = loader_open(dataset, OPTIONS " device=cuda:1");
        cr_assert_eq(next_hash(second), expected);
        cr_assert_eq(sim_usage_of(daemon).context_count, 2);
        br_close(second);
        EVENTUALLY(sim_usage_of(daemon).context_count == 1);
    }
    br_close(first);
    EVENTUALLY(sim_usage_of(daemon).context_count == 0);
}

Test(gpu_context, a_refused_subscription_leaves_no_context)
{
    rig_only_on(RIG_SIM);
    pid_t daemon = daemon_start("");
    br_loader *loader = NULL;
    ASSERT_FAILS(loader_try(text("%s/missing", scratch_dir()), OPTIONS, &loader), BR_DATASET,
                 "missing");
    EVENTUALLY(sim_usage_of(daemon).context_count == 0);
}

static br_loader *open_with_held_kernels(pid_t daemon, const char *dataset)
{
    br_loader *loader = loader_open(dataset, OPTIONS);
    sim_hold(daemon, SIM_KERNELS, 0);
    ASSERT_OK(br_seek(loader, 100, 0));
    sim_await_held(daemon, SIM_KERNELS);
    return loader;
}

Test(gpu_context, sigterm_waits_for_the_work_in_flight)
{
    rig_only_on(RIG_SIM);
    pid_t daemon = daemon_start("");
    br_loader *loader = open_with_held_kernels(daemon, dataset_make("set", 8, 2));
    kill(daemon, SIGTERM);
    EVENTUALLY(access(text("%s/socket", scratch_dir()), F_OK) != 0);
    sim_resume(daemon, SIM_KERNELS);
    struct outcome outcome = daemon_wait();
    cr_assert(outcome.status == 0 && !strstr(outcome.err, "timed out"), "%s", outcome.err);
    br_close(loader);
}

Test(gpu_context, sigterm_times_out_on_a_gpu_that_completes_nothing)
{
    rig_only_on(RIG_SIM);
    pid_t daemon = daemon_start("");
    br_loader *loader = open_with_held_kernels(daemon, dataset_make("set", 8, 2));
    ASSERT_CONTAINS(daemon_stop(SIGTERM).err, "timed out after 5000 ms waiting for GPU work");
    br_close(loader);
}

/* The feeds on the GPU have more fills in flight than it has staging buffers. They cover the three
 * kinds of entry: compressed data, pixels and a finished image. */
Test(gpu_context, a_gpu_that_completes_nothing_blocks_only_its_own_feeds)
{
    static const char *const variants[] = {"jpeg_decoder=cuda", "jpeg_decoder=cpu",
                                           "size=1 crop=none"};
    rig_only_on(RIG_SIM);
    pid_t daemon = daemon_start("--threads 1");
    char *dataset = dataset_make("set", 8, 2);
    br_loader *first = open_with_held_kernels(daemon, dataset), *blocked[COUNT_OF(variants)];
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        blocked[i] = loader_open(dataset, text(OPTIONS " %s", variants[i]));

    uint64_t expected[COUNT_OF(variants)][16];
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        br_loader *on_cpu = loader_open(dataset, text(OPTIONS " %s device=cpu", variants[i]));
        for (size_t k = 0; k < COUNT_OF(expected[i]); k++)
            expected[i][k] = next_hash(on_cpu);
        br_close(on_cpu);
    }
    sim_resume(daemon, SIM_KERNELS);
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        for (size_t k = 0; k < COUNT_OF(expected[i]); k++)
            cr_assert_eq(next_hash(blocked[i]), expected[i][k], "%s, batch %zu", variants[i], k);
        br_close(blocked[i]);
    }
    br_close(first);
}
#endif
