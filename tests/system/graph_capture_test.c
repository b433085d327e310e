/* A loader does not invalidate a global-mode graph capture on another thread. */
#ifdef WITH_CUDA
#include "tests/gpu/gpu.h"
#include "tests/support/faults.h"

#include <pthread.h>

SYSTEM_SUITE(graph_capture);

static char *dataset;
static CUstream captured_stream;
static pthread_t capture_thread;
static pthread_barrier_t barrier;
static CUresult capture_result;

static void set_up_daemon(unsigned captured_stream_flags)
{
    gpu_open_or_skip();
    CU(StreamCreate(&captured_stream, captured_stream_flags));
    dataset = dataset_make("set", FAULT_SAMPLES, 2);
    daemon_start("");
}

static void *run_capture(void *unused)
{
    gpu_open();
    gpu_require(gpu_capture(captured_stream, true), "StreamBeginCapture");
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    capture_result = gpu_capture(captured_stream, false);
    return unused;
}

static void begin_capture(void)
{
    cr_assert_eq(pthread_barrier_init(&barrier, NULL, 2), 0);
    cr_assert_eq(pthread_create(&capture_thread, NULL, run_capture, NULL), 0);
    pthread_barrier_wait(&barrier);
}

static void end_valid_capture(void)
{
    pthread_barrier_wait(&barrier);
    cr_assert_eq(pthread_join(capture_thread, NULL), 0);
    cr_assert_eq(capture_result, CUDA_SUCCESS, "%s", gpu_result_name(capture_result));
}

Test(graph_capture, survives_open_read_and_close)
{
    set_up_daemon(CU_STREAM_NON_BLOCKING);
    struct undisturbed expected = undisturbed_read(dataset);
    begin_capture();
    br_loader *loader = loader_open(dataset, FAULT_RECIPE);
    undisturbed_assert(&expected, loader, 0, 10);
    batch_acquire(loader);
    br_close(loader);
    end_valid_capture();
    EVENTUALLY(daemon_count("subscriptions") == 0);
}

/* A release on the per-thread stream is recorded on the legacy stream, which no mode allows during
 * the capture of a blocking stream. */
Test(graph_capture, survives_a_release_that_needs_the_legacy_stream)
{
    set_up_daemon(CU_STREAM_DEFAULT);
    br_loader *loader = loader_open(dataset, FAULT_RECIPE);
    const br_batch *batch = NULL;
    ASSERT_OK(br_acquire(loader, CU_STREAM_PER_THREAD, WAIT_MS, &batch));
    begin_capture();
    ASSERT_FAILS(br_release(loader, batch, CU_STREAM_PER_THREAD), BR_INVALID, "CUDA graph");
    end_valid_capture();
    ASSERT_OK(br_release(loader, batch, CU_STREAM_PER_THREAD));
    br_close(loader);
}

Test(graph_capture, the_threads_capture_mode_is_restored)
{
    set_up_daemon(CU_STREAM_NON_BLOCKING);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    CU(ThreadExchangeStreamCaptureMode(&mode));
    br_loader *loader = loader_open(dataset, FAULT_RECIPE);
    next_hash(loader);
    const br_batch *batch = NULL;
    cr_assert_eq(gpu_capture(captured_stream, true), CUDA_SUCCESS);
    ASSERT_FAILS(br_acquire(loader, captured_stream, WAIT_MS, &batch), BR_INVALID, "CUDA graph");
    cr_assert_eq(gpu_capture(captured_stream, false), CUDA_SUCCESS);
    br_close(loader);
    CU(ThreadExchangeStreamCaptureMode(&mode));
    cr_assert_eq(mode, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}
#endif
