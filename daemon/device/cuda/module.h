/* The daemon's kernels in one context. */
#pragma once

#include "common/cuda_driver.h"
#include "common/options.h"

/* In the order of their launches. */
enum jpeg_kernel {
    JPEG_BUILD_TABLES,
    JPEG_SYNCHRONIZE,
    JPEG_BUILD_INDEX,
    JPEG_LOCATE_BLOCKS,
    JPEG_DECODE_BLOCKS,
    JPEG_CONVERT_COLOR,
    JPEG_KERNEL_COUNT
};
extern const char *const jpeg_kernel_names[JPEG_KERNEL_COUNT];

struct kernels {
    CUmodule module;
    CUfunction jpeg[JPEG_KERNEL_COUNT];
    CUfunction transform[DTYPE_UINT8 + 1], augment[DTYPE_UINT8 + 1];
};

/* Into the current context. */
CUresult kernels_load(struct kernels *kernels);
