#include "common/cuda_driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Asking for a later version would give other signatures than the table's. */
enum { API_VERSION = 12000 };

struct cuda_driver cu;
static struct failure outcome;
static bool no_gpu;

static br_status load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    no_gpu = !library;
    if (!library)
        return fail(BR_DEVICE, "cannot load the NVIDIA driver: %s", dlerror());
    PFN_cuGetProcAddress_v12000 find =
        (PFN_cuGetProcAddress_v12000)dlsym(library, "cuGetProcAddress_v2");
    if (!find)
        return fail(BR_DEVICE, "the NVIDIA driver is too old: CUDA 12.0 or later is needed");

#define X(name, revision) {"cu" #name, (void **)&cu.name},
    static const struct {
        const char *name;
        void **entry;
    } calls[] = {CUDA_DRIVER_CALLS(X)};
#undef X
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        CUresult found = find(calls[i].name, calls[i].entry, API_VERSION,
                              CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
        no_gpu = found == CUDA_ERROR_STUB_LIBRARY;
        if (no_gpu)
            return fail(BR_DEVICE,
                        "libcuda.so.1 is the CUDA Toolkit's stub, not the NVIDIA driver");
        if (found || !*calls[i].entry)
            return fail(BR_DEVICE, "the NVIDIA driver has no %s", calls[i].name);
    }
    CUresult result = cu.Init(0);
    no_gpu = result == CUDA_ERROR_NO_DEVICE;
    return cuda_check(result, "start CUDA");
}

static void load_once(void)
{
    failure_save(&outcome, load());
}

br_status cuda_driver_load(bool *absent)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (absent)
        *absent = no_gpu;
    return outcome.status ? failure_raise(&outcome) : BR_OK;
}

br_status cuda_check(CUresult result, const char *action)
{
    if (result == CUDA_SUCCESS)
        return BR_OK;
    const char *name = NULL, *meaning = NULL;
    cu.GetErrorName(result, &name);
    cu.GetErrorString(result, &meaning);
    return fail(result == CUDA_ERROR_OUT_OF_MEMORY ? BR_LIMIT : BR_DEVICE, "cannot %s: %s (%s)",
                action, meaning ? meaning : "unknown CUDA error", name ? name : "no name");
}

/* An older driver may refuse the fatbin for its compression, its cubins' ELF ABI or its PTX ISA,
 * even within one major version. */
CUresult cuda_load_module(CUmodule *module, const void *images)
{
    const struct {
        uint32_t magic;
        uint16_t version, header_bytes;
        uint64_t payload_bytes;
    } *fatbin = images;
    const char *ptx = (const char *)images + fatbin->header_bytes + fatbin->payload_bytes;
    int driver_version = 0;
    CUresult result = cu.DriverGetVersion(&driver_version);
    if (result)
        return result;
    return cu.ModuleLoadData(module, driver_version < CUDA_VERSION ? ptx : images);
}

/* A datagram connect opens no connection: it gives EPROTOTYPE if a socket of another type is bound
 * to the path, and ECONNREFUSED for the file that a killed control daemon leaves behind. */
bool cuda_is_mps_running(void)
{
    const char *directory = getenv("CUDA_MPS_PIPE_DIRECTORY");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = (size_t)snprintf(address.sun_path, sizeof address.sun_path, "%s/control",
                                     directory ? directory : "/tmp/nvidia-mps");
    if (length >= sizeof address.sun_path)
        return false;
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    bool running =
        connect(probe, (struct sockaddr *)&address, sizeof address) == 0 || errno == EPROTOTYPE;
    close(probe);
    return running;
}

bool cuda_allows_several_processes(CUdevice device)
{
    int mode = CU_COMPUTEMODE_DEFAULT;
    cu.DeviceGetAttribute(&mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device);
    return mode == CU_COMPUTEMODE_DEFAULT ||
           (mode != CU_COMPUTEMODE_PROHIBITED && cuda_is_mps_running());
}
