/* Runs the fused kernel on images from the host. A call that fails aborts the process. */
#pragma once

#include "daemon/device/cuda/transform.h"

/* Packed RGB, as stored, and what is made of it. */
struct transform_input {
    const uint8_t *pixels;
    int32_t width, height;
    int orientation;
    struct geometry geometry;
};

/* Copies to new device memory, which lasts as long as the process. */
CUdeviceptr device_copy(const void *bytes, size_t size);

/* Uploads the rows and columns that the filters read and no others, so that a stray read shows. */
struct transform_task transform_task_upload(const struct transform_input *input, CUdeviceptr out);

/* The settled options, from "name=value" words. */
struct options recipe_of(const char *words);
