/* cuda_load_module chooses the image by the driver's version, and the driver accepts it. */
#include "tests/gpu/gpu.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

extern const unsigned long long daemon_kernels[];

static PFN_cuModuleLoadData_v2000 driver_load_data;
static const void *loaded_image;

TestSuite(module, .timeout = 120);

static CUresult record_load_data(CUmodule *module, const void *image)
{
    loaded_image = image;
    return driver_load_data(module, image);
}

static void load_daemon_kernels(void)
{
    driver_load_data = cu.ModuleLoadData;
    cu.ModuleLoadData = record_load_data;
    CUmodule module = NULL;
    cr_assert_eq(cuda_load_module(&module, daemon_kernels), CUDA_SUCCESS);
    CU(ModuleUnload(module));
}

Test(module, a_current_driver_gets_the_fatbin)
{
    gpu_open_or_skip();
    int driver_version = 0;
    CU(DriverGetVersion(&driver_version));
    if (driver_version < CUDA_VERSION)
        cr_skip_test("the driver is older than the toolkit");
    load_daemon_kernels();
    cr_assert_eq(loaded_image, daemon_kernels);
}

Test(module, the_cuda_12_image_loads_and_runs)
{
    if (CUDA_VERSION == 12000)
        cr_skip_test("no driver is older than the toolkit");
    setenv("BATCHRING_TEST_CUDA12_IMAGE", "1", 1);
    gpu_open_or_skip();
    load_daemon_kernels();
    cr_assert_eq(strncmp(loaded_image, "//\n", 3), 0, "not the start of nvcc's PTX");
    cr_assert_not_null(strstr(loaded_image, "\n.version 8.0\n"));

    CUdeviceptr memory = 0;
    CU(MemAlloc(&memory, STAMP_BYTES));
    gpu_stamp(memory, 7, NULL);
    gpu_check(memory, 7, NULL);
    gpu_check(memory, 8, NULL);
    cr_assert_eq(gpu_wrong_words(NULL), STAMP_BYTES / sizeof(uint32_t));
}
