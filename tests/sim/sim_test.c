/* The simulated driver objects to what it should, and its controls work. That it otherwise behaves
 * as a driver is the contract tests' business. */
#include "tests/gpu/peer.h"
#include "tests/sim/sim.h"
#include "tests/support/files.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

extern const unsigned long long test_kernels[];

static struct peer *owner, *guest;

TestSuite(sim, .timeout = 60);

static void expect_abort(struct peer *peer, enum action action, const char *message)
{
    cr_assert_eq(peer_try(peer, action, 0, 0, CALL_MS), PEER_DIED);
    char *log = file_read(peer->log, NULL);
    cr_assert_not_null(strstr(log, message), "%s", log);
    free(log);
}

Test(sim, host_code_cannot_dereference_device_memory)
{
    peers_share(&owner, &guest);
    peer_do(owner, STAMP, 0, 1);
    peer_do(owner, SYNCHRONIZE, 0, 0);
    cr_assert_eq(peer_try(owner, DEREFERENCE, 0, 0, CALL_MS), PEER_DIED);
    cr_assert_eq(peer_try(guest, DEREFERENCE, 0, 0, CALL_MS), PEER_DIED);
}

Test(sim, fresh_memory_is_not_zero)
{
    peers_share(&owner, &guest);
    peer_do(guest, CHECK, 0, 0);
    cr_assert_eq(peer_do(guest, COUNT_WRONG, 0, 0), STAMP_BYTES / sizeof(uint32_t));
}

Test(sim, freeing_mapped_memory_aborts)
{
    peers_share(&owner, &guest);
    peer_do(guest, OPEN_MEMORY, 0, 0);
    peer_do(guest, CLOSE_MEMORY, 0, 0);
    expect_abort(owner, FREE_MEMORY, text("while process %d maps it", guest->pid));
}

Test(sim, using_an_event_that_its_exporter_destroyed_aborts)
{
    peers_share(&owner, &guest);
    peer_do(owner, DESTROY_EVENT, 0, 0);
    expect_abort(guest, RECORD, "its exporter has destroyed");
}

Test(sim, abandoning_a_pending_record_aborts)
{
    peers_share(&owner, &guest);
    peer_do(guest, HOLD, 0, 0);
    peer_do(guest, RECORD, 0, 0);
    expect_abort(guest, DESTROY_EVENT, "before this process's record of it completed");
    cr_assert_not(peer_is_done(owner, QUERY_EVENT, 0));
    expect_abort(owner, RECORD, "last recorder died");
}

Test(sim, another_process_can_be_held_counted_and_broken)
{
    peers_share(&owner, &guest);
    struct sim_calls before = sim_calls_of(owner->pid, owner->pid);
    sim_hold(owner->pid, SIM_KERNELS, 1);
    for (uint32_t i = 0; i < 2; i++) {
        peer_do(owner, STAMP, 0, i);
        peer_do(owner, RECORD, i, 0);
    }
    sim_await_held(owner->pid, SIM_KERNELS);
    cr_assert(peer_is_done(guest, QUERY_EVENT, 0));
    cr_assert_not(peer_is_done(guest, QUERY_EVENT, 1));
    sim_resume(owner->pid, SIM_KERNELS);
    peer_do(owner, SYNCHRONIZE, 0, 0);
    cr_assert(peer_is_done(guest, QUERY_EVENT, 1));

    struct sim_calls after = sim_calls_of(owner->pid, owner->pid);
    cr_assert_eq(after.blocking, before.blocking + 1);
    cr_assert_eq(after.allocating, before.allocating);
    cr_assert_str_eq(after.latest, "cuStreamSynchronize");
    cr_assert_eq(sim_usage_of(guest->pid).imported_bytes, 16 * MIB);

    sim_inject(owner->pid, CUDA_ERROR_ECC_UNCORRECTABLE);
    cr_assert_eq(peer_try(owner, QUERY_EVENT, 0, 0, CALL_MS), CUDA_ERROR_ECC_UNCORRECTABLE);
}

Test(sim, a_held_copy_reads_pinned_memory_late)
{
    cr_assert(gpu_open());
    CUdeviceptr memory;
    CU(MemAlloc(&memory, STAMP_BYTES));
    void *pinned = memset(gpu_pinned(STAMP_BYTES), 1, STAMP_BYTES);
    sim_stream_hold(NULL);
    CU(MemcpyHtoDAsync(memory, pinned, STAMP_BYTES, NULL));
    gpu_check(memory, 0x02020202, NULL);
    memset(pinned, 2, STAMP_BYTES);
    sim_stream_resume(NULL);
    cr_assert_eq(gpu_wrong_words(NULL), 0);
}

Test(sim, gpus_are_separate_and_limited)
{
    setenv("BATCHRING_SIM_GPUS", "3", 1);
    setenv("BATCHRING_SIM_MEMORY_MIB", "4", 1);
    setenv("CUDA_VISIBLE_DEVICES", "2,GPU-a051,7,1", 1);
    cr_assert(gpu_open());
    int count;
    CUuuid uuid;
    CU(DeviceGetCount(&count));
    CU(DeviceGetUuid(&uuid, 0));
    cr_assert_eq(count, 2);
    cr_assert_eq((uint8_t)uuid.bytes[0], 0xa2);

    CUstream stream = gpu_stream();
    CUdeviceptr memory;
    CU(MemAlloc(&memory, 3 * MIB));
    cr_assert_eq(cu.MemAlloc(&memory, 3 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    CUcontext other;
    CU(DevicePrimaryCtxRetain(&other, 1));
    CU(CtxSetCurrent(other));
    cr_assert_eq(cu.StreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
    cr_assert_eq(cu.MemsetD8Async(memory, 0, 1, NULL), CUDA_ERROR_INVALID_VALUE);
    CU(MemAlloc(&memory, 3 * MIB));
    CU(CtxSetCurrent(NULL));
    cr_assert_eq(cu.StreamQuery(stream), CUDA_ERROR_INVALID_CONTEXT);
}

Test(sim, the_last_release_destroys_the_context)
{
    static CUmodule module; /* static: LeakSanitizer cannot know that its context freed it */
    cr_assert(gpu_open());
    CUcontext old_context, new_context;
    CUfunction kernel;
    CU(DevicePrimaryCtxRetain(&old_context, 0));
    cr_assert_eq(cuda_load_module(&module, test_kernels), CUDA_SUCCESS);
    CU(ModuleGetFunction(&kernel, module, "test_stamp"));
    CUstream stream = gpu_stream();
    CUevent event = gpu_event();
    CU(EventRecord(event, stream));
    CU(DevicePrimaryCtxRelease(0));
    cr_assert_eq(sim_usage_of(getpid()).context_count, 1);

    CU(DevicePrimaryCtxRelease(0));
    struct sim_usage usage = sim_usage_of(getpid());
    cr_assert_eq(usage.context_count, 0);
    cr_assert_eq(usage.device_bytes + usage.pinned_bytes + usage.events + usage.streams, 0);
    cr_assert_eq(cu.StreamQuery(stream), CUDA_ERROR_CONTEXT_IS_DESTROYED);

    CU(DevicePrimaryCtxRetain(&new_context, 0));
    CU(CtxSetCurrent(new_context));
    cr_assert_eq(sim_usage_of(getpid()).context_count, 1);
    cr_assert_eq(cu.StreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
    cr_assert_eq(cu.EventQuery(event), CUDA_ERROR_INVALID_HANDLE);
    cr_assert_eq(cu.StreamWaitEvent(NULL, event, 0), CUDA_ERROR_INVALID_HANDLE);
    cr_assert_eq(cu.LaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL),
                 CUDA_ERROR_INVALID_HANDLE);
    cr_assert_eq(cu.ModuleGetFunction(&kernel, module, "test_stamp"), CUDA_ERROR_INVALID_HANDLE);
    cr_assert_eq(cu.ModuleUnload(module), CUDA_ERROR_INVALID_HANDLE);
    event = gpu_event();
    CU(EventRecord(event, gpu_stream()));
    cr_assert_eq(cu.EventSynchronize(event), CUDA_SUCCESS);
}

Test(sim, a_cuda_12_driver_refuses_newer_images)
{
    if (CUDA_VERSION == 12000)
        cr_skip_test("the toolkit is not newer than the driver");
    setenv("BATCHRING_SIM_DRIVER_VERSION", "12000", 1);
    cr_assert(gpu_open());
    CUmodule module;
    cr_assert_eq(cu.ModuleLoadData(&module, test_kernels), CUDA_ERROR_INVALID_IMAGE);
    cr_assert_eq(cu.ModuleLoadData(&module, ".version 8.1\n"), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    cr_assert_eq(cu.ModuleLoadData(&module, ".version 9.0\n"), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    cr_assert_eq(cu.ModuleLoadData(&module, ".version 8.0\n"), CUDA_SUCCESS);
    CU(ModuleUnload(module));
}

Test(sim, a_forked_child_is_refused)
{
    cr_assert(gpu_open());
    pid_t child = fork();
    if (!child)
        _exit(cu.StreamQuery(NULL));
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(WEXITSTATUS(status), CUDA_ERROR_NOT_INITIALIZED);
}
