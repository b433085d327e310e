/* The host's side of the JPEG kernels, which give the same pixels as libjpeg-turbo. */
#pragma once

#include "daemon/decode/picture.h"
#include "daemon/device/cuda/jpeg_task.h"
#include "daemon/device/cuda/module.h"

/* The memory of one image, which the caller allocates, aligned to 16 bytes. */
enum jpeg_buffer {
    /* The host writes these, and they are uploaded. */
    JPEG_TASK,
    JPEG_DATA,
    JPEG_SEGMENTS,
    JPEG_CACHED_POINTS,
    /* The kernels write the rest. */
    JPEG_NEW_POINTS,
    JPEG_SUBSEQUENCES,
    JPEG_LOOKUP,
    JPEG_LOCATIONS,
    JPEG_PLANES,
    JPEG_RGB,
    JPEG_BUFFER_COUNT,
    JPEG_UPLOAD_COUNT = JPEG_NEW_POINTS
};

struct mirrored_memory {
    void *host; /* NULL where the host has no copy */
    CUdeviceptr device;
};

struct jpeg_plan {
    struct jpeg_task task; /* without its pointers */
    size_t buffer_bytes[JPEG_BUFFER_COUNT];
    const void *upload_sources[JPEG_UPLOAD_COUNT];
    uint32_t thread_block_counts[GRID_COUNT];
    struct rect rgb_crop; /* in the buffer JPEG_RGB */
    size_t rgb_stride;
};

/* Plans the decoding of the rectangle `crop` of the stored image, with the picture's seek index if
 * it has one. The plan points into `scratch`. False if the kernels do not support the picture. */
bool jpeg_plan_init(struct jpeg_plan *plan, const struct picture *picture, struct rect crop,
                    struct buffer *scratch);

/* Writes the buffers that are uploaded. The kernels write a jpeg_result to `result`. */
void jpeg_plan_write(struct jpeg_plan *plan,
                     const struct mirrored_memory buffers[JPEG_BUFFER_COUNT], CUdeviceptr result);

/* `batch` starts zeroed. */
void jpeg_batch_add_task(struct jpeg_batch *batch, CUdeviceptr task,
                         const uint32_t thread_block_counts[GRID_COUNT]);

/* Launches one kernel, unless the batch has no work for it. `uploaded` is a copy of `batch`. */
CUresult jpeg_batch_launch(const struct kernels *kernels, enum jpeg_kernel kernel,
                           const struct jpeg_batch *batch, CUdeviceptr uploaded, CUstream stream);

static inline bool jpeg_result_is_valid(const struct jpeg_result *result)
{
    return !result->is_scan_invalid && !result->is_index_invalid && !result->is_out_of_range;
}
