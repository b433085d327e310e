/* The names of calls and of errors. */
#include "common/cuda_driver.h"
#include "tests/sim/driver.h"

#include <string.h>

/* A call that the product's table has and this driver lacks fails to link, and one whose revision
 * differs from cuda.h's fails to compile. */
CUresult cuGetProcAddress(const char *name, void **call, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status)
{
    if (version != 12000 || flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        sim_abort("only the calls of version 12000, with the legacy stream, are simulated");
    *call = NULL;
#define X(suffix, revision)                                                                        \
    if (!strcmp(name, "cu" #suffix))                                                               \
        *call = (void *)_Generic(cu##suffix, PFN_cu##suffix##_v##revision : cu##suffix);
    CUDA_DRIVER_CALLS(X)
#undef X
    if (status)
        *status = *call ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
#define X(suffix) [CUDA_##suffix] = ("CUDA_" #suffix)
    static const char *const names[] = {
        X(SUCCESS),
        X(ERROR_INVALID_VALUE),
        X(ERROR_OUT_OF_MEMORY),
        X(ERROR_NOT_INITIALIZED),
        X(ERROR_DEVICE_UNAVAILABLE),
        X(ERROR_NO_DEVICE),
        X(ERROR_INVALID_DEVICE),
        X(ERROR_INVALID_IMAGE),
        X(ERROR_INVALID_CONTEXT),
        X(ERROR_ECC_UNCORRECTABLE),
        X(ERROR_UNSUPPORTED_PTX_VERSION),
        X(ERROR_JIT_COMPILATION_DISABLED),
        X(ERROR_INVALID_HANDLE),
        X(ERROR_NOT_FOUND),
        X(ERROR_NOT_READY),
        X(ERROR_ILLEGAL_ADDRESS),
        X(ERROR_PEER_ACCESS_ALREADY_ENABLED),
        X(ERROR_CONTEXT_IS_DESTROYED),
        X(ERROR_LAUNCH_FAILED),
        X(ERROR_STREAM_CAPTURE_UNSUPPORTED),
        X(ERROR_STREAM_CAPTURE_INVALIDATED),
        X(ERROR_STREAM_CAPTURE_IMPLICIT),
        X(ERROR_UNKNOWN),
    };
#undef X
    *name = (size_t)error < COUNT_OF(names) ? names[error] : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **meaning)
{
    CUresult result = cuGetErrorName(error, meaning);
    if (!result)
        *meaning = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "simulated failure";
    return result;
}
