/* Counts the work in flight on all GPUs, so that the daemon does not exit in the middle of it. */
#include "daemon/device/cuda/gpu.h"

static atomic_bool is_draining;
static atomic_uint work_count;

bool gpu_try_begin_work(void)
{
    work_count++;
    if (!is_draining)
        return true;
    work_count--;
    return false;
}

void gpu_end_work(void)
{
    work_count--;
}

bool cuda_drain(int timeout_ms)
{
    is_draining = true;
    int64_t deadline_ns = clock_now_ns() + timeout_ms * NS_PER_MS;
    while (work_count > 0) {
        if (clock_now_ns() > deadline_ns)
            return false;
        clock_sleep_ms(1);
    }
    return true;
}
