/* The CUDA driver API, loaded at run time, so that one binary serves GPU and CPU nodes. */
#pragma once

#include "common/status.h"

#include <cuda.h>
#include <cudaTypedefs.h>

/* Each call, and the revision of it that CUDA 12.0 has. */
#define CUDA_DRIVER_CALLS(X)                                                                       \
    X(Init, 2000)                                                                                  \
    X(DriverGetVersion, 2020)                                                                      \
    X(GetErrorName, 6000)                                                                          \
    X(GetErrorString, 6000)                                                                        \
    X(DeviceGetCount, 2000)                                                                        \
    X(DeviceGet, 2000)                                                                             \
    X(DeviceGetName, 2000)                                                                         \
    X(DeviceGetUuid, 11040)                                                                        \
    X(DeviceGetAttribute, 2000)                                                                    \
    X(DeviceTotalMem, 3020)                                                                        \
    X(DeviceCanAccessPeer, 4000)                                                                   \
    X(DevicePrimaryCtxSetFlags, 11000)                                                             \
    X(DevicePrimaryCtxRetain, 7000)                                                                \
    X(DevicePrimaryCtxRelease, 11000)                                                              \
    X(CtxGetDevice, 2000)                                                                          \
    X(CtxPushCurrent, 4000)                                                                        \
    X(CtxPopCurrent, 4000)                                                                         \
    X(CtxSetCurrent, 4000)                                                                         \
    X(CtxEnablePeerAccess, 4000)                                                                   \
    X(MemGetInfo, 3020)                                                                            \
    X(MemAlloc, 3020)                                                                              \
    X(MemFree, 3020)                                                                               \
    X(MemHostAlloc, 2020)                                                                          \
    X(MemFreeHost, 2000)                                                                           \
    X(MemcpyHtoDAsync, 3020)                                                                       \
    X(MemcpyDtoHAsync, 3020)                                                                       \
    X(MemcpyDtoDAsync, 3020)                                                                       \
    X(MemcpyPeerAsync, 4000)                                                                       \
    X(MemsetD8Async, 3020)                                                                         \
    X(StreamCreate, 2000)                                                                          \
    X(StreamDestroy, 4000)                                                                         \
    X(StreamIsCapturing, 10000)                                                                    \
    X(StreamQuery, 2000)                                                                           \
    X(StreamSynchronize, 2000)                                                                     \
    X(StreamWaitEvent, 3020)                                                                       \
    X(ThreadExchangeStreamCaptureMode, 10010)                                                      \
    X(EventCreate, 2000)                                                                           \
    X(EventDestroy, 4000)                                                                          \
    X(EventRecord, 2000)                                                                           \
    X(EventQuery, 2000)                                                                            \
    X(EventSynchronize, 2000)                                                                      \
    X(IpcGetMemHandle, 4010)                                                                       \
    X(IpcOpenMemHandle, 11000)                                                                     \
    X(IpcCloseMemHandle, 4010)                                                                     \
    X(IpcGetEventHandle, 4010)                                                                     \
    X(IpcOpenEventHandle, 4010)                                                                    \
    X(ModuleLoadData, 2000)                                                                        \
    X(ModuleUnload, 2000)                                                                          \
    X(ModuleGetFunction, 2000)                                                                     \
    X(LaunchKernel, 4000)

struct cuda_driver {
#define X(name, revision) PFN_cu##name##_v##revision name;
    CUDA_DRIVER_CALLS(X)
#undef X
};

/* Filled in by the first successful cuda_driver_load. */
extern struct cuda_driver cu;

/* Loads and initialises the driver, once; any thread. `absent`, which may be NULL, tells a machine
 * with no driver or no GPU from one whose driver does not work. */
br_status cuda_driver_load(bool *absent);

/* Turns a result into a status, whose message starts with "cannot `action`". */
br_status cuda_check(CUresult result, const char *action);

/* Loads kernels into the current context. `images` is an array from CMake's cuda_embed_kernels. A
 * driver older than the build's toolkit gets its PTX image, which it compiles during this call. */
CUresult cuda_load_module(CUmodule *module, const void *images);

/* Whether an MPS control daemon has its socket in CUDA_MPS_PIPE_DIRECTORY, or in the default
 * directory if that is unset. Does not block, and needs no driver. */
bool cuda_is_mps_running(void);

/* Whether the compute mode, or else MPS, lets a daemon and a trainer both have a context. */
bool cuda_allows_several_processes(CUdevice device);
