/* A staging buffer carries some images of one fill to the GPU, and has their scratch space.
 *
 *     pinned   | header | uploads ->                 | results | downloads -> |
 *     device   | header | uploads ->      <- scratch | results | downloads -> |
 *
 * staging_pool.c decides which thread may use it. */
#pragma once

#include "daemon/device/cuda/gpu.h"
#include "daemon/device/cuda/jpeg_decoder.h"

enum { STAGING_ENTRIES_MAX = JPEG_TASKS_MAX };

enum staging_region { REGION_UPLOAD, REGION_DOWNLOAD, REGION_SCRATCH, REGION_COUNT };

struct staging_sizes {
    size_t bytes[REGION_COUNT];
};

static inline size_t staging_align_size(size_t bytes)
{
    return roundup(bytes, 128);
}

/* One row's part of a staging buffer. */
struct staging_entry {
    struct staging_buffer *buffer;
    struct mirrored_memory free_memory[REGION_COUNT]; /* for staging_entry_allocate */
    struct mirrored_memory jpeg_result;

    /* For the worker to set. All start as zero. */
    struct transform_task *task; /* with no source, only its `out` is used */
    uint32_t row;
    enum decoder decoder;
    size_t zeroed_bytes;       /* to be cleared at task->out */
    struct buffer host_output; /* to be copied to task->out; the entry owns it */

    /* If the decoder is DECODER_CUDA. */
    CUdeviceptr jpeg_task;
    uint32_t thread_block_counts[GRID_COUNT];
    struct cache_visit visit;
    const struct seek_point *seek_points; /* downloaded, if visit.needs_index */
    uint32_t seek_point_count;
};

struct staging_buffer {
    const struct gpu *gpu;
    size_t device_bytes, upload_bytes, download_bytes; /* the last two are also pinned */
    uint8_t *pinned;
    CUdeviceptr device;
    CUstream stream;
    CUevent completion_event;

    struct fill *fill;
    struct transform transform; /* with no width if no entry has a source */
    struct staging_sizes used;
    uint32_t entry_count;
    struct staging_entry entries[STAGING_ENTRIES_MAX];
};

/* These two block, and need the GPU's context. `deinit` follows even a failed `init`. */
br_status staging_buffer_init(struct staging_buffer *buffer, const struct gpu *gpu,
                              size_t device_bytes);
void staging_buffer_deinit(struct staging_buffer *buffer);

/* Whether the buffer would hold both. */
bool staging_buffer_fits(const struct staging_buffer *buffer, struct staging_sizes used,
                         struct staging_sizes sizes);

/* `sizes` is the sum of the aligned sizes that the entry will allocate. */
struct staging_entry *staging_buffer_add_entry(struct staging_buffer *buffer,
                                               struct staging_sizes sizes);
struct mirrored_memory staging_entry_allocate(struct staging_entry *entry,
                                              enum staging_region region, size_t bytes);

/* Uploads, decodes and transforms the entries, waits until that has completed, reports their rows
 * to the fill and empties the buffer. */
void staging_buffer_execute(struct staging_buffer *buffer);
