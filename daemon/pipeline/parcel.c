/* Lines, and the parcels that go round them from readers to workers and back. */
#include "daemon/log.h"
#include "daemon/pipeline/line.h"

#include <assert.h>
#include <stdlib.h>

/* A hand-over between threads costs some microseconds. */
#define PARCEL_MIN_NS (NS_PER_MS / 5)
#define PARCEL_MAX_NS (3 * NS_PER_MS)
/* So that a parcel's files are still in the CPU's cache when a worker gets them. */
#define PARCEL_MAX_BYTES MIB
/* A read that takes longer is waiting for storage. */
#define FAST_READ_NS (NS_PER_MS / 20)
#define SLOW_READ_NS NS_PER_MS

struct line *line_create(struct readers *readers, const struct plan *plan)
{
    struct line *line = must_calloc(1, sizeof *line);
    *line = (struct line){
        .readers = readers, .plan = plan, .read_ns = PARCEL_MAX_NS, .work_ns = PARCEL_MAX_NS / 8};
    TAILQ_INIT(&line->fills);
    STAILQ_INIT(&line->loaded);
    STAILQ_INIT(&line->spare);
    pthread_mutex_lock(&readers->pipeline->lock);
    TAILQ_INSERT_TAIL(&readers->lines, line, link);
    pthread_mutex_unlock(&readers->pipeline->lock);
    return line;
}

void line_destroy(struct line *line)
{
    pthread_mutex_lock(&line->readers->pipeline->lock);
    assert(line->parcels_out == 0 && TAILQ_EMPTY(&line->fills));
    TAILQ_REMOVE(&line->readers->lines, line, link);
    pthread_mutex_unlock(&line->readers->pipeline->lock);
    for (struct parcel *parcel = STAILQ_FIRST(&line->spare), *next = NULL; parcel; parcel = next) {
        next = STAILQ_NEXT(parcel, link);
        buffer_finish(&parcel->bytes);
        free(parcel);
    }
    free(line);
}

/* Each worker has a parcel and one waiting, and twice as many are being read as it takes to replace
 * those in time. So a slow file system gets many readers, and a fast one's bytes are still in the
 * CPU's cache when they are decoded. */
static unsigned parcels_wanted(const struct line *line)
{
    int64_t threads = line->readers->pipeline->threads;
    if (line->plan->image < 0) /* the readers do all the work */
        return (unsigned)MIN(threads * (2 + line->read_ns / FAST_READ_NS), line->readers->most);
    int64_t reading = howmany(2 * threads * line->read_ns, line->work_ns);
    return (unsigned)(2 * threads + MIN(reading, line->readers->most));
}

/* Few enough that the rows in flight go round all the workers, however uneven their images. */
static uint32_t parcel_rows(const struct line *line)
{
    const struct pipeline *pipeline = line->readers->pipeline;
    uint32_t batch_size = line->plan->steps.batch_size;
    int64_t in_flight = MAX(pipeline_rows_in_flight(pipeline, batch_size), 2 * batch_size);
    int64_t row_ns = line->read_ns + line->work_ns;
    int64_t rows = MAX(in_flight / (4 * pipeline->threads), PARCEL_MIN_NS / row_ns);
    int64_t max_rows =
        MIN(PARCEL_MAX_NS / row_ns, (int64_t)PARCEL_MAX_BYTES / (line->row_bytes + 1));
    return (uint32_t)MIN(MAX(MIN(rows, max_rows), 1), PARCEL_ROWS_MAX);
}

static struct line *line_to_read(const struct readers *readers)
{
    struct line *line = NULL;
    TAILQ_FOREACH (line, &readers->lines, link)
        if (!TAILQ_EMPTY(&line->fills) && line->parcels_out < parcels_wanted(line))
            break;
    return line;
}

static struct parcel *line_take_parcel(struct line *line)
{
    struct parcel *parcel = STAILQ_FIRST(&line->spare);
    line->parcels_out++;
    if (!parcel)
        return must_calloc(1, sizeof *parcel);
    STAILQ_REMOVE_HEAD(&line->spare, link);
    return parcel;
}

struct parcel *parcel_claim(struct readers *readers)
{
    struct line *line = line_to_read(readers);
    if (!line)
        return NULL;
    TAILQ_REMOVE(&readers->lines, line, link);
    TAILQ_INSERT_TAIL(&readers->lines, line, link);

    struct fill *fill = TAILQ_FIRST(&line->fills);
    struct parcel *parcel = line_take_parcel(line);
    parcel->fill = fill;
    parcel->next_item = 0;
    parcel->work_ns = 0;
    parcel->count = MIN(parcel_rows(line), fill->queued);
    for (uint32_t i = 0; i < parcel->count; i++, fill->queued--) {
        parcel->items[i] = (struct item){.row = fill->queue[fill->queue_first]};
        fill->queue_first = (fill->queue_first + 1) % fill->row_count;
    }
    if (fill->queued == 0)
        TAILQ_REMOVE(&line->fills, fill, link);
    fill->unfinished++; /* keeps the fill, and so the line, alive until the parcel is back */
    if (line_to_read(readers))
        pthread_cond_signal(&readers->work);
    return parcel;
}

void parcel_load(struct parcel *parcel)
{
    struct line *line = parcel->fill->line;
    struct pipeline *pipeline = line->readers->pipeline;
    pthread_mutex_lock(&pipeline->lock);
    if (STAILQ_EMPTY(&line->loaded)) {
        LIST_INSERT_HEAD(&pipeline->loaded, line, loaded_link);
        line->spent_ns = MAX(line->spent_ns, pipeline->clock_ns - HEAD_START_NS);
    }
    STAILQ_INSERT_TAIL(&line->loaded, parcel, link);
    parcel->loaded = true;
    line->parcels_loaded++;
    pthread_mutex_unlock(&pipeline->lock);
    pthread_cond_signal(&pipeline->work);
}

void parcel_defer(struct parcel *parcel, unsigned resume_count)
{
    struct line *line = parcel->fill->line;
    struct pipeline *pipeline = line->readers->pipeline;
    pthread_mutex_lock(&pipeline->lock);
    if (STAILQ_EMPTY(&line->loaded))
        LIST_INSERT_HEAD(&pipeline->loaded, line, loaded_link);
    STAILQ_INSERT_HEAD(&line->loaded, parcel, link);
    line->is_blocked = resume_count == pipeline->resume_count;
    pthread_mutex_unlock(&pipeline->lock);
}

void parcel_return(struct parcel *parcel)
{
    int64_t work_ns = parcel->work_ns;
    struct fill *fill = parcel->fill;
    struct line *line = fill->line;
    struct readers *readers = line->readers;
    int64_t row_bytes = (int64_t)parcel->bytes.size / parcel->count;
    buffer_relax(&parcel->bytes);
    fill_count(fill, COUNTER_READ_NS, (uint64_t)parcel->read_ns);
    fill_count(fill, COUNTER_WORK_NS, (uint64_t)work_ns);

    pthread_mutex_lock(&readers->pipeline->lock);
    line->spent_ns += work_ns;
    if (!fill->failed && !parcel->preempted) /* more readers would not help with that */
        line->read_ns += (parcel->read_ns / parcel->count + 1 - line->read_ns) / 8;
    line->has_slow_reads = line->read_ns > SLOW_READ_NS;
    if (!fill->failed) {
        line->work_ns += (work_ns / parcel->count + 1 - line->work_ns) / 8;
        line->row_bytes += (row_bytes - line->row_bytes) / 8;
    }
    fill->unsent -= parcel->count;
    bool all_sent = fill->unsent == 0, more = !TAILQ_EMPTY(&line->fills);
    line->parcels_out--;
    line->parcels_loaded -= parcel->loaded;
    parcel->loaded = false;
    STAILQ_INSERT_HEAD(&line->spare, parcel, link);
    pthread_mutex_unlock(&readers->pipeline->lock);

    if (more)
        pthread_cond_signal(&readers->work);
    struct device *device = fill->memory->arena->device;
    if (all_sent && fill->plan->image >= 0)
        device->ops->flush(fill->memory);
    fill_settle(fill);
}
