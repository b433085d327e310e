#include "daemon/device/cuda/module.h"

extern const unsigned long long daemon_kernels[];

const char *const jpeg_kernel_names[JPEG_KERNEL_COUNT] = {
    [JPEG_BUILD_TABLES] = "jpeg_build_tables",   [JPEG_SYNCHRONIZE] = "jpeg_synchronize",
    [JPEG_BUILD_INDEX] = "jpeg_build_index",     [JPEG_LOCATE_BLOCKS] = "jpeg_locate_blocks",
    [JPEG_DECODE_BLOCKS] = "jpeg_decode_blocks", [JPEG_CONVERT_COLOR] = "jpeg_convert_color"};

CUresult kernels_load(struct kernels *kernels)
{
    static const char *const names[][2] = {
        [DTYPE_FLOAT32] = {"transform_float32", "augment_float32"},
        [DTYPE_FLOAT16] = {"transform_float16", "augment_float16"},
        [DTYPE_BFLOAT16] = {"transform_bfloat16", "augment_bfloat16"},
        [DTYPE_UINT8] = {"transform_uint8", "augment_uint8"}};
    CUresult result = cuda_load_module(&kernels->module, daemon_kernels);
    for (size_t i = 0; !result && i < JPEG_KERNEL_COUNT; i++)
        result = cu.ModuleGetFunction(&kernels->jpeg[i], kernels->module, jpeg_kernel_names[i]);
    for (size_t i = 0; !result && i < COUNT_OF(names); i++) {
        result = cu.ModuleGetFunction(&kernels->transform[i], kernels->module, names[i][0]);
        if (!result)
            result = cu.ModuleGetFunction(&kernels->augment[i], kernels->module, names[i][1]);
    }
    return result;
}
