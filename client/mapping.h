/* A ring as this process sees it, on either device: its slots, and the events that order reading.
 */
#pragma once

#include "common/wire.h"

#include <pthread.h>
#include <stdatomic.h>

struct device_choice {
    const struct mapping_ops *ops;
    int32_t type, ordinal; /* BR_CPU or BR_CUDA */
    uint8_t uuid[UUID_BYTES];
};

/* `name` is the `device` option, or NULL. */
br_status device_choose(const char *name, struct device_choice *choice);

struct mapped_slot {
    uint8_t *address; /* on the device */
    size_t bytes;     /* of the segment that starts here, or 0 */
    void *ready;      /* its event */
};

/* A thread that runs one `open`, `grow` or `close`. */
struct mapping_task {
    pthread_t thread;
    bool active;           /* started and not yet joined */
    atomic_bool finished;  /* set by the thread */
    struct failure result; /* set by the thread; read after the join */
};

/* Belongs to the thread that uses the loader. An active task owns what its operation writes: for
 * `grow`, the slots from mapped_slot_count on; for the others, `state`. */
struct mapping {
    struct device_choice device;
    size_t slot_bytes;
    struct mapped_slot *slots;
    uint32_t slot_count;
    uint32_t mapped_slot_count; /* the leading slots that are ready for use */
    int descriptor;             /* cpu: the link's */
    void *state;                /* the back end's */

    struct queued_import *imports; /* oldest first; the task works on the first */
    struct mapping_task task;
    bool close_started;
};

/* Opens the handles of a Subscribed or Segment reply. On cuda it may block until the GPU is idle.
 */
br_status mapping_import(struct mapping *mapping, const Wire__Reply *reply);

/* The same without blocking. The first takes ownership of `reply` and sets it to NULL. The second
 * joins a finished import, sets `progressed` if there was one, and starts the next. After it fails,
 * only mapping_try_close may be called. */
br_status mapping_queue_import(struct mapping *mapping, Wire__Reply **reply);
br_status mapping_poll_imports(struct mapping *mapping, bool *progressed);

/* Unmaps the ring once no task is running and no released work can be reading it. Call it until it
 * returns true. With `in_background`, the blocking calls are made by a task. */
bool mapping_try_close(struct mapping *mapping, bool in_background);

struct mapping_ops {
    /* These and `close` may block. `close` follows even if they fail. `grow` fills in the last of
     * the mapping's slots. */
    br_status (*open)(struct mapping *mapping, const Wire__Subscribed *subscribed);
    br_status (*grow)(struct mapping *mapping, const Wire__Segment *segment,
                      struct mapped_slot *slots);
    /* True when no work that was released here can still be reading. Never blocks. */
    bool (*is_drained)(struct mapping *mapping);
    void (*close)(struct mapping *mapping);

    /* These queue work, and do not block. */
    br_status (*await)(struct mapping *mapping, const struct mapped_slot *slot, br_stream stream);
    br_status (*copy)(struct mapping *mapping, void *to, const void *from, size_t bytes,
                      br_stream stream);
    /* Marks the end of reading on all the `streams`. If `tell_daemon`, also in the credit's release
     * event. */
    br_status (*release)(struct mapping *mapping, uint32_t credit, const br_stream *streams,
                         size_t count, bool tell_daemon);

    br_status (*read)(struct mapping *mapping, void *host, const void *from, size_t bytes);
};

extern const struct mapping_ops cpu_mapping;

/* `ordinal` is -1 for the thread's current GPU. Sets `absent` if there is no GPU to be had. */
br_status cuda_choose(int ordinal, struct device_choice *choice, bool *absent);
