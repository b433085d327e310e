/* Stands in for device/cuda in a build without the CUDA Toolkit. */
#include "daemon/device/device.h"

br_status cuda_device(const uint8_t uuid[UUID_BYTES], struct device **device)
{
    (void)uuid;
    (void)device;
    return fail(BR_DEVICE, "this batchringd was built without the CUDA Toolkit and serves cpu "
                           "only; install the toolkit and build again, or use device=cpu");
}

bool cuda_drain(int timeout_ms)
{
    (void)timeout_ms;
    return true;
}
