/* What batchring assumes of contexts, streams and events within one process. */
#include "tests/gpu/gpu.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static CUstream first, second;
static CUevent event;
static CUdeviceptr memory;

TestSuite(streams, .timeout = 60);

static void begin(void)
{
    gpu_open_or_skip();
    first = gpu_stream();
    second = gpu_stream();
    event = gpu_event();
    CU(MemAlloc(&memory, STAMP_BYTES));
}

Test(streams, a_check_sees_a_wrong_stamp)
{
    begin();
    gpu_stamp(memory, 1, first);
    gpu_check(memory, 2, first);
    cr_assert_eq(gpu_wrong_words(first), STAMP_BYTES / sizeof(uint32_t));
}

Test(streams, an_event_never_recorded_is_complete)
{
    begin();
    cr_assert_eq(cu.EventQuery(event), CUDA_SUCCESS);
    CU(StreamWaitEvent(first, event, 0));
    CU(StreamSynchronize(first));
}

Test(streams, a_wait_binds_to_the_latest_record_at_the_time_of_the_call)
{
    begin();
    struct gpu_hold *early = gpu_hold(first);
    gpu_stamp(memory, 7, first);
    CU(EventRecord(event, first));
    CU(StreamWaitEvent(second, event, 0));
    gpu_check(memory, 7, second);
    struct gpu_hold *late = gpu_hold(first);
    CU(EventRecord(event, first));
    cr_assert_eq(cu.StreamQuery(second), CUDA_ERROR_NOT_READY);

    gpu_resume(early);
    cr_assert_eq(gpu_wrong_words(second), 0);
    cr_assert_eq(cu.EventQuery(event), CUDA_ERROR_NOT_READY);
    gpu_resume(late);
    CU(EventSynchronize(event));
}

Test(streams, one_event_can_join_several_streams_in_turn)
{
    begin();
    CUstream joined = gpu_stream();
    struct gpu_hold *hold = gpu_hold(first);
    gpu_stamp(memory, 7, first);
    CU(EventRecord(event, first));
    CU(StreamWaitEvent(joined, event, 0));
    CU(EventRecord(event, second));
    CU(StreamWaitEvent(joined, event, 0));
    gpu_check(memory, 7, joined);
    CU(StreamSynchronize(second));
    cr_assert_eq(cu.StreamQuery(joined), CUDA_ERROR_NOT_READY);
    gpu_resume(hold);
    cr_assert_eq(gpu_wrong_words(joined), 0);
}

Test(streams, an_event_outlives_the_stream_that_recorded_it)
{
    begin();
    gpu_stamp(memory, 7, first);
    CU(EventRecord(event, first));
    CU(StreamDestroy(first));
    CU(StreamWaitEvent(second, event, 0));
    gpu_check(memory, 7, second);
    cr_assert_eq(gpu_wrong_words(second), 0);
}

Test(streams, queueing_pinned_copies_fills_and_kernels_does_not_wait_for_the_stream)
{
    begin();
    uint8_t *up = memset(gpu_pinned(STAMP_BYTES), 5, STAMP_BYTES), *down = gpu_pinned(STAMP_BYTES);
    struct gpu_hold *hold = gpu_hold(first);
    CU(MemcpyHtoDAsync(memory, up, STAMP_BYTES, first));
    gpu_check(memory, 0x05050505, first);
    CU(MemsetD8Async(memory, 6, 1, first));
    CU(MemcpyDtoDAsync(memory + 1, memory, 1, first));
    CU(MemcpyDtoHAsync(down, memory, STAMP_BYTES, first));
    cr_assert_eq(cu.StreamQuery(first), CUDA_ERROR_NOT_READY);
    gpu_resume(hold);
    cr_assert_eq(gpu_wrong_words(first), 0);
    cr_assert_arr_eq(down, "\6\6\5", 3);
}

Test(streams, a_held_default_stream_does_not_hold_a_non_blocking_one)
{
    begin();
    CUstream defaults[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        struct gpu_hold *hold = gpu_hold(defaults[i]);
        CU(EventRecord(event, defaults[i]));
        gpu_stamp(memory, 7, first);
        CU(StreamSynchronize(first));
        cr_assert_eq(cu.EventQuery(event), CUDA_ERROR_NOT_READY);
        gpu_resume(hold);
        CU(EventSynchronize(event));
    }
}

Test(streams, a_record_on_the_legacy_stream_follows_blocking_streams)
{
    begin();
    CUstream blocking;
    CU(StreamCreate(&blocking, CU_STREAM_DEFAULT));
    struct gpu_hold *hold = gpu_hold(blocking);
    gpu_stamp(memory, 7, blocking);
    CU(EventRecord(event, NULL));
    CU(StreamWaitEvent(first, event, 0));
    gpu_check(memory, 7, first);
    cr_assert_eq(cu.EventQuery(event), CUDA_ERROR_NOT_READY);
    gpu_resume(hold);
    cr_assert_eq(gpu_wrong_words(first), 0);
}

Test(streams, a_record_on_the_legacy_stream_follows_a_per_thread_stream)
{
    begin();
    struct gpu_hold *hold = gpu_hold(CU_STREAM_PER_THREAD);
    CU(EventRecord(event, CU_STREAM_LEGACY));
    cr_assert_eq(cu.EventQuery(event), CUDA_ERROR_NOT_READY);
    gpu_resume(hold);
    CU(EventSynchronize(event));
}

Test(streams, asking_about_a_capture_does_not_disturb_it)
{
    begin();
    CUstreamCaptureStatus status;
    cr_assert_eq(gpu_capture(first, true), CUDA_SUCCESS);
    CU(StreamIsCapturing(first, &status));
    cr_assert_eq(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    CU(StreamIsCapturing(NULL, &status));
    cr_assert_eq(status, CU_STREAM_CAPTURE_STATUS_NONE);
    cr_assert_eq(gpu_capture(first, false), CUDA_SUCCESS);
}

struct allocation {
    CUstreamCaptureMode mode;
    CUresult result;
};

static void *allocate_in_capture_mode(void *argument)
{
    struct allocation *allocation = argument;
    gpu_open();
    CU(ThreadExchangeStreamCaptureMode(&allocation->mode));
    allocation->result = cu.MemAlloc(&memory, STAMP_BYTES);
    return NULL;
}

static CUresult allocate_on_new_thread(CUstreamCaptureMode mode)
{
    struct allocation allocation = {mode, CUDA_SUCCESS};
    pthread_t thread = 0;
    cr_assert_eq(pthread_create(&thread, NULL, allocate_in_capture_mode, &allocation), 0);
    cr_assert_eq(pthread_join(thread, NULL), 0);
    return allocation.result;
}

Test(streams, another_threads_allocation_invalidates_a_capture_unless_its_mode_is_relaxed)
{
    begin();
    cr_assert_eq(gpu_capture(first, true), CUDA_SUCCESS);
    cr_assert_eq(allocate_on_new_thread(CU_STREAM_CAPTURE_MODE_RELAXED), CUDA_SUCCESS);
    cr_assert_eq(gpu_capture(first, false), CUDA_SUCCESS);

    cr_assert_eq(gpu_capture(first, true), CUDA_SUCCESS);
    cr_assert_eq(allocate_on_new_thread(CU_STREAM_CAPTURE_MODE_GLOBAL),
                 CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    cr_assert_eq(gpu_capture(first, false), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

Test(streams, push_and_pop_leave_the_callers_context_as_it_was)
{
    begin();
    CUcontext current, primary;
    CUdevice device;
    CU(CtxPopCurrent(&current));
    CU(DevicePrimaryCtxRetain(&primary, 0));
    cr_assert_eq(primary, current);
    CU(CtxPushCurrent(primary));
    CU(CtxGetDevice(&device));
    CU(CtxPopCurrent(NULL));
    cr_assert_eq(cu.CtxGetDevice(&device), CUDA_ERROR_INVALID_CONTEXT);

    CU(DevicePrimaryCtxRelease(0));
    CU(CtxPushCurrent(primary));
    cr_assert_eq(cu.StreamQuery(first), CUDA_SUCCESS, "one release undid another's retain");
}

Test(streams, running_out_of_memory_is_not_sticky)
{
    begin();
    size_t total_bytes;
    CUdeviceptr huge;
    CU(DeviceTotalMem(&total_bytes, 0));
    cr_assert_eq(cu.MemAlloc(&huge, 2 * total_bytes), CUDA_ERROR_OUT_OF_MEMORY);
    gpu_stamp(memory, 7, first);
    gpu_check(memory, 7, first);
    cr_assert_eq(gpu_wrong_words(first), 0);
}

/* Some boards claim peer access and then lose the data. */
Test(streams, a_copy_from_another_gpu_is_whole_when_its_event_completes)
{
    enum { BYTES = 8 << 20, VALUE = 0x5a };
    setenv("BATCHRING_SIM_GPUS", "2", 1);
    begin();
    int count = 0, possible = 0;
    CU(DeviceGetCount(&count));
    if (count < 2)
        cr_skip_test("needs two GPUs");
    CUcontext here, there;
    CUdeviceptr to, from;
    CU(DevicePrimaryCtxRetain(&here, 0));
    CU(DevicePrimaryCtxRetain(&there, 1));
    CU(DeviceCanAccessPeer(&possible, 0, 1));
    CU(CtxPushCurrent(there));
    if (possible)
        CU(CtxEnablePeerAccess(here, 0));
    CU(MemAlloc(&from, BYTES));
    CU(MemsetD8Async(from, VALUE, BYTES, NULL));
    CU(StreamSynchronize(NULL));
    CU(CtxPopCurrent(NULL));
    if (possible)
        CU(CtxEnablePeerAccess(there, 0));
    CU(MemAlloc(&to, BYTES));
    uint8_t *got = gpu_pinned(BYTES);
    CUevent copied = gpu_event();
    CU(MemcpyPeerAsync(to, here, from, there, BYTES, first));
    CU(EventRecord(copied, first));
    CU(EventSynchronize(copied));
    CU(MemcpyDtoHAsync(got, to, BYTES, second));
    CU(StreamSynchronize(second));
    cr_assert(got[0] == VALUE && memcmp(got, got + 1, BYTES - 1) == 0);
}
