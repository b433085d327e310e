/* The cuda device's insides. docs/cuda.md describes how they work together. */
#pragma once

#include "daemon/device/cuda/transform.h"
#include "daemon/device/device.h"

#include <pthread.h>
#include <sys/queue.h>

struct staging_pool;

struct gpu {
    struct device device; /* first, so that either pointer is the other */
    SLIST_ENTRY(gpu) link;
    CUdevice ordinal;
    bool accepts_peers; /* under the lock of the list of GPUs */

    /* The lock covers the counts, and the creation and destruction of what follows each. */
    pthread_mutex_t lock;
    unsigned reference_count;
    bool was_opened;
    CUcontext context;
    struct kernels kernels;
    struct completion_thread *completion_thread;
    unsigned image_arena_count;
    struct staging_pool *staging_pool;
};

/* A slot_memory's state. Only the completion thread uses the stream. */
struct gpu_slot {
    CUdeviceptr address;
    CUstream stream;
    CUevent ready;

    /* The completion thread's, from the request until fill_done. */
    STAILQ_ENTRY(gpu_slot) link;
    struct slot_memory *memory;
    const struct slot_memory *from; /* or NULL */
    struct fill *fill;
};

static inline struct gpu *get_slot_gpu(const struct slot_memory *slot)
{
    return (struct gpu *)slot->arena->device;
}

static inline CUdeviceptr get_slot_address(const struct slot_memory *slot)
{
    return ((const struct gpu_slot *)slot->state)->address;
}

/* gpu.c. Threads that serve several GPUs call CUDA between these two. */
void gpu_push_context(const struct gpu *gpu);
void gpu_pop_context(void);
/* As cuda_check, but an error that has broken the context ends the process. */
br_status gpu_check_result(const struct gpu *gpu, CUresult result, const char *action);
/* For calls that only a broken context can fail: any error ends the process. */
void gpu_check_fatal(const struct gpu *gpu, CUresult result, const char *action);
br_status gpu_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

/* drain.c. Work is queued, and seen to complete, between these two. The first returns false once
 * the daemon is about to exit; the work is then dropped. */
bool gpu_try_begin_work(void);
void gpu_end_work(void);

/* slots.c */
br_status gpu_segment_create(struct arena *arena, struct segment *segment);
void gpu_segment_destroy(struct arena *arena, struct segment *segment);
br_status gpu_event_create(struct device *device, struct release_event **event,
                           uint8_t handle[IPC_HANDLE_BYTES]);
void gpu_event_destroy(struct device *device, struct release_event *event);
bool gpu_event_done(struct device *device, struct release_event *event);

/* completion_thread.c */
br_status completion_thread_start(struct gpu *gpu);
void completion_thread_stop(struct gpu *gpu);
void gpu_finalize_slot(struct slot_memory *slot, struct fill *fill);
void gpu_copy_slot(struct slot_memory *slot, const struct slot_memory *from, struct fill *fill);

/* images.c */
br_status gpu_image_put(struct slot_memory *slot, const struct image_job *job);
br_status gpu_image_zero(struct slot_memory *slot, struct fill *fill, size_t offset, size_t bytes);
