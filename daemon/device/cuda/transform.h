/* The host's side of the fused kernel, which gives the same bits as resize_image. */
#pragma once

#include "daemon/device/cuda/module.h"
#include "daemon/device/cuda/transform_task.h"
#include "daemon/transform/resize.h"

/* One kind of output. */
struct transform {
    enum dtype dtype;
    struct transform_shape shape;
    bool augments, has_planes; /* whether each task has an augment_task, and that has planes */
};

struct transform transform_of(const struct geometry *geometry, const struct image_format *format);

/* False if the image shrinks so much that one row of output reads more than a block can hold. */
bool transform_fits(const struct geometry *geometry);

/* Builds the filters' tables in `tables`, which has transform_table_bytes bytes, is aligned to 4
 * and will be copied to `uploaded`. The caller sets the task's source, steps and output. */
size_t transform_table_bytes(const struct geometry *geometry);
struct transform_task transform_task_make(const struct geometry *geometry, uint8_t *tables,
                                          CUdeviceptr uploaded);

/* Points the task at the region `stored` of an image that is decoded, unturned, at `pixels`. */
void transform_task_set_source(struct transform_task *task, CUdeviceptr pixels, size_t stride,
                               struct rect stored, int orientation);

CUresult transform_launch(const struct kernels *kernels, const struct transform *transform,
                          CUdeviceptr tasks, uint32_t count, CUstream stream);
