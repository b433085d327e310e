/* Where slots live and images are finished: `cpu`, or one GPU. */
#pragma once

#include "common/wire.h"
#include "daemon/image.h"

#include <stdatomic.h>

struct device;
struct pipeline;
struct release_event;

/* A slot's memory. Its first `host_bytes` hold every field but the image, and workers write those
 * through `host`. */
struct slot_memory {
    struct arena *arena;
    uint8_t *host;
    uint8_t ready_handle[IPC_HANDLE_BYTES]; /* cuda */
    void *state;                            /* the back end's */
};

/* Slots that were allocated together, back to back. */
struct segment {
    struct segment *next; /* in the order of allocation */
    uint32_t count;
    uint8_t memory_handle[IPC_HANDLE_BYTES]; /* cuda */
    void *state;                             /* the back end's */
    struct slot_memory slots[];
};

/* All the memory of one ring. */
struct arena {
    struct device *device;
    size_t slot_bytes, host_bytes; /* both multiples of the page size */
    bool has_images;
    int descriptor; /* cpu: the file that holds the segments, in order; otherwise -1 */
    void *state;    /* the back end's */
};

/* The device has no staging memory free. It calls pipeline_resume when it has. */
#define DEVICE_BUSY BR_TIMEOUT

struct device_ops {
    /* These may block, so errand threads call them; one at a time for any one arena. A destroy
     * function is called only for what was created, and when nothing uses it any more. */
    void (*release)(struct device *device); /* undoes one cuda_device; NULL on cpu */
    br_status (*arena_create)(struct arena *arena);
    void (*arena_destroy)(struct arena *arena);
    br_status (*segment_create)(struct arena *arena, struct segment *segment);
    void (*segment_destroy)(struct arena *arena, struct segment *segment);

    /* NULL on a device whose readers need no events. `event_done` is the loop's, and never blocks.
     */
    br_status (*event_create)(struct device *device, struct release_event **event,
                              uint8_t handle[IPC_HANDLE_BYTES]);
    void (*event_destroy)(struct device *device, struct release_event *event);
    bool (*event_done)(struct device *device, struct release_event *event);

    /* From a worker, so they never wait for the device. After BR_OK the device owes the fill one
     * call of a fill_row function below, now or later, from any thread. After DEVICE_BUSY the
     * worker repeats the call later. */
    br_status (*image_put)(struct slot_memory *slot, const struct image_job *job);
    br_status (*image_zero)(struct slot_memory *slot, struct fill *fill, size_t offset,
                            size_t bytes);
    /* The slot's fill has nothing more to put, so its images must not wait for company. */
    void (*flush)(const struct slot_memory *slot);

    /* From any thread, the loop included, so they never block. Each leads to one call of fill_done,
     * when the whole slot can be read and its ready event has completed. `seal` follows the last
     * row; `copy` takes a finished batch from another GPU, and is NULL on cpu. */
    void (*seal)(struct slot_memory *slot, struct fill *fill);
    void (*copy)(struct slot_memory *slot, const struct slot_memory *from, struct fill *fill);
};

/* Lives as long as the daemon. */
struct device {
    const struct device_ops *ops;
    char name[64]; /* "cpu", or "GPU-" and the UUID */
    bool is_gpu;
    uint32_t fill_depth; /* fills that one feed needs in flight to keep the device busy */
    size_t memory_bytes; /* of a GPU; 0 for cpu */
};

struct device *cpu_device(void);

/* Takes a reference to the GPU, which has a context only while it has references or arenas. Any
 * thread but the loop: it may block. */
br_status cuda_device(const uint8_t uuid[UUID_BYTES], struct device **device);

/* Before the process exits: starts no more work on any GPU, and waits for what is in flight.
 * Returns false if that takes more than `timeout_ms`. */
bool cuda_drain(int timeout_ms);

/* What a device tells the pipeline, from any thread. */
enum decoder { DECODER_NONE, DECODER_CPU, DECODER_CUDA, DECODER_CACHE, DECODER_COUNT };
/* Where image_decode gets the job's pixels. */
static inline enum decoder image_host_decoder(const struct image_job *job)
{
    return job->from_cache ? DECODER_CACHE : DECODER_CPU;
}
void fill_row_done(struct fill *fill, enum decoder decoder);
void fill_row_refused(struct fill *fill, uint32_t row); /* it is put again, for the CPU decoder */
void fill_done(struct fill *fill);
struct pipeline *fill_get_pipeline(const struct fill *fill);
void pipeline_resume(struct pipeline *pipeline);
