/* Every module has every kernel that is compiled into this library. */
#include "tests/sim/driver.h"
#include "tests/sim/kernel.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#define FATBIN_MAGIC 0xba55ed50U

enum { MAX_KERNELS = 128 };

struct CUfunc_st {
    const struct kernel *kernel;
    CUcontext context;
    atomic_bool launched;
};

struct CUmod_st {
    CUcontext context;
    struct CUfunc_st functions[MAX_KERNELS];
};

struct launch {
    struct CUfunc_st *function;
    unsigned grid[3], block[3];
    alignas(max_align_t) char arguments[KERNEL_ARGUMENT_BYTES];
};

static struct kernel kernels[MAX_KERNELS];
static int kernel_count;

void kernel_register(struct kernel kernel)
{
    if (kernel_count == MAX_KERNELS)
        sim_abort("there are more than %d kernels", MAX_KERNELS);
    kernels[kernel_count++] = kernel;
}

/* In the form of CUDA_VERSION. CUDA 12.0 has ISA 8.0, and 12.6 kept the ISA of 12.5. */
static int get_latest_ptx_isa(int driver_version)
{
    return driver_version - 4000 - (driver_version >= 12060 && driver_version < 13000 ? 10 : 0);
}

static CUresult image_check(const char *image)
{
    int driver_version = 0;
    cuDriverGetVersion(&driver_version);
    if (memcmp(image, &(uint32_t){FATBIN_MAGIC}, sizeof(uint32_t)) == 0) {
        if (driver_version < CUDA_VERSION)
            return refuse(CUDA_ERROR_INVALID_IMAGE, "driver %d cannot load a fatbin of toolkit %d",
                          driver_version, CUDA_VERSION);
        return CUDA_SUCCESS;
    }
    char *directive = strstr(image, ".version ");
    if (!directive)
        return refuse(CUDA_ERROR_INVALID_IMAGE, "a module's image is neither a fatbin nor PTX");
    if (sim_setting("CUDA_DISABLE_PTX_JIT", 0))
        return CUDA_ERROR_JIT_COMPILATION_DISABLED;
    long major = strtol(directive + strlen(".version "), &directive, 10);
    long minor = strtol(directive + 1, NULL, 10);
    if (1000 * major + 10 * minor > get_latest_ptx_isa(driver_version))
        return refuse(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "driver %d cannot load PTX ISA %ld.%ld",
                      driver_version, major, minor);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    CUcontext context;
    CUresult result = context_enter(__func__, &context);
    if (result || (result = image_check(image)))
        return result;
    sim_count(__func__, SIM_ALLOCATES);
    *module = zeroed(sizeof **module);
    (*module)->context = context;
    for (int i = 0; i < kernel_count; i++)
        (*module)->functions[i] = (struct CUfunc_st){.kernel = &kernels[i], .context = context};
    return CUDA_SUCCESS;
}

static CUresult module_enter(const char *call, CUmodule module)
{
    CUcontext context;
    CUresult result = context_enter(call, &context);
    if (!result && module->context != context)
        return refuse(CUDA_ERROR_INVALID_HANDLE, "%s on a module of another context", call);
    return result;
}

CUresult cuModuleUnload(CUmodule module)
{
    CUresult result = module_enter(__func__, module);
    if (result)
        return result;
    sim_count(__func__, SIM_BLOCKS);
    free(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    CUresult result = module_enter(__func__, module);
    if (result)
        return result;
    for (int i = 0; i < kernel_count; i++) {
        if (!strcmp(kernels[i].name, name)) {
            *function = &module->functions[i];
            return CUDA_SUCCESS;
        }
    }
    return refuse(CUDA_ERROR_NOT_FOUND, "no SIM_KERNEL(%s) in tests/sim/kernels_*.cu", name);
}

static void launch_run(void *argument)
{
    struct launch *launch = argument;
    if (sim_setting("BATCHRING_SIM_SKIP_KERNELS", 0))
        return;
    memory_expose(launch->function->context);
    kernel_run(launch->function->kernel, launch->grid, launch->block, launch->arguments);
    memory_hide(launch->function->context);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra)
{
    CUcontext context;
    CUresult result = context_enter(__func__, &context);
    if (result)
        return result;
    const char *name = function->kernel->name;
    if (function->context != context)
        return refuse(CUDA_ERROR_INVALID_HANDLE, "%s was loaded in another context", name);
    uint64_t threads = (uint64_t)block_x * block_y * block_z;
    if (!grid_x || !grid_y || !grid_z || grid_x > INT32_MAX || MAX(grid_y, grid_z) > 65535 ||
        !threads || threads > BLOCK_THREADS || block_z > 64 || shared_bytes > BLOCK_SHARED_BYTES ||
        extra)
        return refuse(CUDA_ERROR_INVALID_VALUE, "the launch of %s is outside CUDA's limits", name);
    if (!atomic_exchange(&function->launched, true))
        sim_count("a kernel's first launch", SIM_BLOCKS);
    struct launch launch = {function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, {0}};
    function->kernel->pack(launch.arguments, arguments);
    return sim_stream_queue(stream, SIM_KERNELS, launch_run, &launch, sizeof launch);
}
