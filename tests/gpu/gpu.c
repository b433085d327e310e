#include "tests/gpu/gpu.h"

#include <assert.h>
#include <dlfcn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HOLDS = 256, BLOCK = 128 };

struct gpu_hold {
    atomic_uint resumed;
};

extern const unsigned long long test_kernels[];

static CUfunction wait_kernel, stamp_kernel, check_kernel;
static struct gpu_hold *holds;
static int hold_count;
static CUdeviceptr wrong_words;

const char *gpu_result_name(CUresult result)
{
    const char *name;
    return cu.GetErrorName(result, &name) ? "an unknown result" : name;
}

void gpu_require(CUresult result, const char *call)
{
    if (result) {
        fprintf(stderr, "cu%s gave %s\n", call, gpu_result_name(result));
        abort();
    }
}

static bool device_is(const char *name)
{
    const char *device = getenv("BATCHRING_TEST_DEVICE");
    return device && !strcmp(device, name);
}

bool gpu_is_simulated(void)
{
    char name[64];
    CU(DeviceGetName(name, sizeof name, 0));
    return !strcmp(name, "Simulated GPU");
}

/* A kernel's first launch may wait for the whole GPU, and so for a hold. */
static void kernels_load(void)
{
    static CUmodule module;
    gpu_require(cuda_load_module(&module, test_kernels), "ModuleLoadData");
    CU(ModuleGetFunction(&wait_kernel, module, "test_wait"));
    CU(ModuleGetFunction(&stamp_kernel, module, "test_stamp"));
    CU(ModuleGetFunction(&check_kernel, module, "test_check"));
    holds = memset(gpu_pinned(MAX_HOLDS * sizeof *holds), 0, MAX_HOLDS * sizeof *holds);
    CU(MemAlloc(&wrong_words, STAMP_BYTES));
    gpu_resume(gpu_hold(NULL));
    gpu_stamp(wrong_words, 0, NULL);
    gpu_check(wrong_words, 0, NULL);
    CU(StreamSynchronize(NULL));
}

static CUresult get_cuda12_version(int *version)
{
    *version = 12000;
    return CUDA_SUCCESS;
}

bool gpu_open(void)
{
    bool absent = true;
    if (device_is("cpu") || cuda_driver_load(&absent)) {
        if (absent && !device_is("sim"))
            return false;
        fprintf(stderr, "%s\n", status_message());
        abort();
    }
    if (getenv("BATCHRING_TEST_CUDA12_IMAGE"))
        cu.DriverGetVersion = get_cuda12_version;
    CUcontext context;
    CU(DevicePrimaryCtxRetain(&context, 0));
    CU(CtxSetCurrent(context));
    if (!holds)
        kernels_load();
    return true;
}

void gpu_finding(const char *experiment, const char *format, ...)
{
    char finding[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding, sizeof finding, format, arguments);
    va_end(arguments);
    dprintf(1, "finding %s: %s\n", experiment, finding);
}

CUstream gpu_stream(void)
{
    CUstream stream;
    CU(StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUevent gpu_event(void)
{
    CUevent event;
    CU(EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

void *gpu_pinned(size_t bytes)
{
    void *memory;
    CU(MemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
    return memory;
}

struct gpu_hold *gpu_hold(CUstream stream)
{
    assert(hold_count < MAX_HOLDS);
    struct gpu_hold *hold = &holds[hold_count++];
    CU(LaunchKernel(wait_kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&hold}, NULL));
    return hold;
}

void gpu_resume(struct gpu_hold *hold)
{
    hold->resumed = 1;
}

/* The product never captures, so these calls are not in its table. */
CUresult gpu_capture(CUstream stream, bool begin)
{
    void *call = dlsym(dlopen("libcuda.so.1", RTLD_NOW),
                       begin ? "cuStreamBeginCapture_v2" : "cuStreamEndCapture");
    if (begin)
        return ((PFN_cuStreamBeginCapture_v10010)call)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CUgraph graph;
    return ((PFN_cuStreamEndCapture_v10000)call)(stream, &graph);
}

static void launch_over_words(CUfunction kernel, CUdeviceptr memory, uint32_t stamp,
                              CUstream stream)
{
    CU(LaunchKernel(kernel, STAMP_BYTES / sizeof stamp / BLOCK, 1, 1, BLOCK, 1, 1, 0, stream,
                    (void *[]){&memory, &stamp, &wrong_words}, NULL));
}

void gpu_stamp(CUdeviceptr memory, uint32_t stamp, CUstream stream)
{
    launch_over_words(stamp_kernel, memory, stamp, stream);
}

void gpu_check(CUdeviceptr memory, uint32_t stamp, CUstream stream)
{
    launch_over_words(check_kernel, memory, stamp, stream);
}

uint32_t gpu_wrong_words(CUstream stream)
{
    uint32_t wrong;
    CU(MemcpyDtoHAsync(&wrong, wrong_words, sizeof wrong, stream));
    CU(StreamSynchronize(stream));
    return wrong;
}
