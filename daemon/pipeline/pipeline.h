/* Makes batches. Each dataset's own readers turn rows into parcels of bytes, so a hung file system
 * holds up nobody else. The workers, which all feeds share, decode the parcels. */
#pragma once

#include "daemon/device/device.h"
#include "daemon/errand.h"
#include "daemon/source/dataset.h"

#include <sys/queue.h>

struct pipeline;
struct readers;
struct line;

/* What a feed's batches are. Never changes, so any thread may read it. */
struct plan {
    const struct dataset *dataset;
    struct options recipe; /* without its text options */
    struct steps steps;
    struct layout layout;
    size_t host_bytes; /* the start of a slot, which holds every field but the image */
    struct image_format format;
    /* Places in layout.fields, or -1. The dataset's own fields follow one another from `extra`. */
    int image, label, index, crop, extra;
};

br_status plan_init(struct plan *plan, const struct dataset *dataset, const struct options *recipe);

enum counter {
    /* The first are indexed by enum decoder. */
    COUNTER_MADE = DECODER_COUNT, /* samples */
    COUNTER_BAD,                  /* samples that were replaced or blanked */
    COUNTER_INDEX_HITS,           /* pictures decoded with a seek index that was already kept */
    COUNTER_READ_NS,
    COUNTER_WORK_NS,
    COUNTER_COUNT,
};

struct row {
    uint8_t replacements;
    bool blank, host_only;
    char *damage; /* what was wrong with the row's own sample, or NULL */
    struct origin {
        atomic_uint_fast64_t sample_plus_one, stamp;
    } origins[2]; /* see origins.h */
};

/* The making of one slot's batches, one after another. Between fill_start and `finished` it is the
 * pipeline's, and at other times the loop's. */
struct fill {
    struct errand finished; /* its owner sets `done` and `about` */
    struct line *line;
    const struct plan *plan;
    struct slot_memory *memory;
    struct cache_user cache;
    struct cursor at;
    uint32_t row_count, sample_count;
    struct row *rows;
    struct failure failure;
    atomic_bool failed;
    atomic_uint_fast64_t counters[COUNTER_COUNT];

    atomic_uint unfinished; /* rows, and parcels in flight */
    /* Under the pipeline's lock: */
    TAILQ_ENTRY(fill) link;
    uint32_t *queue, queue_first, queued; /* rows to be read */
    uint32_t unsent;                      /* rows that have not reached the device */
};

/* The workers run as long as the daemon. */
br_status pipeline_create(unsigned threads, struct pipeline **pipeline);

/* How many fills one feed must have in flight to keep the workers and the device busy. */
uint32_t pipeline_fill_depth(const struct pipeline *pipeline, const struct device *device,
                             uint32_t batch_size);

/* These two start and wait for threads, so they are for errands. `options_hash` is of the options
 * that the dataset was listed with. */
br_status readers_create(struct pipeline *pipeline, const struct dataset *dataset,
                         uint64_t options_hash, struct readers **readers);
void readers_destroy(struct readers *readers);

/* A feed's place in the pipeline. It is destroyed when none of its fills is running. */
struct line *line_create(struct readers *readers, const struct plan *plan);
void line_destroy(struct line *line);
/* Before each fill_start. `running_fill_count` includes that fill. */
void line_choose_decoder(struct line *line, uint32_t running_fill_count, uint32_t fill_depth);

void fill_init(struct fill *fill, struct line *line, struct slot_memory *memory);
void fill_finish(struct fill *fill);

void fill_start(struct fill *fill, struct cursor at);
/* Takes over the finished batch of another device's fill, or its failure. */
void fill_copy(struct fill *fill, const struct fill *source);
/* Makes a running fill fail soon. */
void fill_cancel(struct fill *fill);
