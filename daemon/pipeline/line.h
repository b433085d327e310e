/* The pipeline's insides. */
#pragma once

#include "daemon/pipeline/pipeline.h"

#include <pthread.h>

enum { PARCEL_ROWS_MAX = 256 };
/* How far behind the others a line that was idle or blocked may start. */
#define HEAD_START_NS (20 * NS_PER_MS)

/* A row between its reader and its worker. */
struct item {
    uint32_t row;
    enum { ITEM_SETTLED, ITEM_IMAGE, ITEM_BLANK } kind;
    uint64_t sample;
    size_t offset, size; /* of the image in the parcel's bytes */
    uint64_t stamp;
    const struct kept_image *kept; /* in place of those */
};

/* Enough rows of one fill to be worth a hand-over between threads. */
struct parcel {
    STAILQ_ENTRY(parcel) link;
    struct fill *fill;
    uint32_t count, next_item; /* the items before that are done */
    struct item items[PARCEL_ROWS_MAX];
    struct buffer bytes;
    struct buffer saved_pixels; /* see image_job */
    int64_t read_ns, work_ns;
    bool preempted; /* its reader waited for a CPU, but not for storage */
    bool loaded;
};

/* A worker's signs of life, padded to keep neighbours out of its cache line. */
struct pulse {
    atomic_uint beats; /* odd while it is at a row */
    unsigned seen;     /* by the loop, since seen_ns */
    int64_t seen_ns;
    char padding[112];
};

/* The lock covers every list and count below. */
struct pipeline {
    pthread_mutex_t lock;
    pthread_cond_t work;
    unsigned threads;
    LIST_HEAD(, line) loaded; /* lines that have parcels for the workers */
    atomic_uint resume_count; /* calls of pipeline_resume */
    int64_t clock_ns;         /* the spent_ns of the line served last */
    struct pulse *pulses;     /* one for each worker; not under the lock */
    atomic_uint started;      /* workers that have taken theirs */
};

struct readers {
    struct pipeline *pipeline;
    pthread_cond_t work;
    TAILQ_HEAD(, line) lines; /* the next to be served first */
    bool stopping;
    atomic_uchar *logged; /* a bit for each sample that has been logged as bad */
    struct image_cache *cache;
    unsigned count, most, idle;
};

struct line {
    struct readers *readers;
    const struct plan *plan;
    TAILQ_ENTRY(line) link;
    LIST_ENTRY(line) loaded_link;
    TAILQ_HEAD(, fill) fills; /* those with rows to be read, oldest first */
    STAILQ_HEAD(, parcel) loaded, spare;
    unsigned parcels_out;
    unsigned parcels_loaded;    /* those of them that have gone on to the workers */
    int64_t read_ns, work_ns;   /* what a row has lately cost */
    int64_t row_bytes;          /* and the size of its file */
    int64_t spent_ns;           /* of the workers' time, for fairness */
    atomic_bool has_slow_reads; /* a read takes longer than decoding a photo on the CPU */
    bool is_blocked;            /* its device was busy, so workers skip it until pipeline_resume */

    /* The loop's. See line_choose_decoder. */
    uint32_t device_decoder_fill_count;
    atomic_bool use_device_decoder; /* workers read it */
};

/* workers.c. How many rows one feed should have in flight, whatever the device. */
uint32_t pipeline_rows_in_flight(const struct pipeline *pipeline, uint32_t batch_size);

/* fill.c */
void fill_fail(struct fill *fill, br_status status); /* with this thread's message */
void fill_requeue(struct fill *fill, uint32_t row);
void fill_settle(struct fill *fill); /* one less is unfinished; the fill may be gone afterwards */

static inline void fill_count(struct fill *fill, int counter, uint64_t amount)
{
    atomic_fetch_add_explicit(&fill->counters[counter], amount, memory_order_relaxed);
}

/* parcel.c. With the lock held: the next rows that these readers should read, or NULL. */
struct parcel *parcel_claim(struct readers *readers);
/* Without it: passes a parcel from its reader to the workers, and takes a finished one back. */
void parcel_load(struct parcel *parcel);
void parcel_return(struct parcel *parcel);
/* Gives back a parcel whose device was busy at some time after `resume_count` was read. */
void parcel_defer(struct parcel *parcel, unsigned resume_count);

/* row.c */
void row_read(struct fill *fill, struct item *item, struct buffer *bytes);
/* For the parcel's next_item. False if the device is busy, and the call must be repeated. */
bool row_work(struct parcel *parcel, struct image_scratch *scratch);
