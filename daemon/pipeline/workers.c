/* The decoding threads. They serve the line that has had the least of their time. */
#include "daemon/log.h"
#include "daemon/pipeline/line.h"

#include <string.h>

enum {
    ROWS_IN_FLIGHT_PER_WORKER = 16,
    /* For the readers, if the file system is slow to answer: whichever of these is less. */
    READ_AHEAD_ROWS = 128,
    READ_AHEAD_BATCHES = 8,
    FILLS_MAX = CREDITS_MAX - HOLD_MAX,
};

static struct line *select_line(const struct pipeline *pipeline)
{
    struct line *selected = NULL, *line = NULL;
    LIST_FOREACH (line, &pipeline->loaded, loaded_link)
        if (!line->is_blocked && (!selected || line->spent_ns < selected->spent_ns))
            selected = line;
    return selected;
}

void pipeline_resume(struct pipeline *pipeline)
{
    struct line *line = NULL;
    pthread_mutex_lock(&pipeline->lock);
    pipeline->resume_count++;
    LIST_FOREACH (line, &pipeline->loaded, loaded_link) {
        if (line->is_blocked)
            line->spent_ns = MAX(line->spent_ns, pipeline->clock_ns - HEAD_START_NS);
        line->is_blocked = false;
    }
    pthread_mutex_unlock(&pipeline->lock);
    pthread_cond_broadcast(&pipeline->work);
}

static struct parcel *wait_for_parcel(struct pipeline *pipeline)
{
    struct line *line = NULL;
    pthread_mutex_lock(&pipeline->lock);
    while (!(line = select_line(pipeline)))
        pthread_cond_wait(&pipeline->work, &pipeline->lock);
    pipeline->clock_ns = MAX(pipeline->clock_ns, line->spent_ns);
    struct parcel *parcel = STAILQ_FIRST(&line->loaded);
    STAILQ_REMOVE_HEAD(&line->loaded, link);
    if (STAILQ_EMPTY(&line->loaded))
        LIST_REMOVE(line, loaded_link);
    pthread_mutex_unlock(&pipeline->lock);
    return parcel;
}

static void pulse_beat(struct pulse *pulse)
{
    unsigned beats = atomic_load_explicit(&pulse->beats, memory_order_relaxed);
    atomic_store_explicit(&pulse->beats, beats + 1, memory_order_relaxed);
}

static void *worker_thread(void *argument)
{
    pthread_setname_np(pthread_self(), "br-worker");
    struct pipeline *pipeline = argument;
    struct pulse *pulse = &pipeline->pulses[pipeline->started++];
    struct image_scratch scratch = {0};
    for (;;) {
        struct parcel *parcel = wait_for_parcel(pipeline);
        int64_t start_ns = clock_now_ns();
        unsigned resume_count = pipeline->resume_count;
        for (bool is_done = true; is_done && parcel->next_item < parcel->count;) {
            pulse_beat(pulse);
            is_done = row_work(parcel, &scratch);
            pulse_beat(pulse);
            parcel->next_item += is_done;
        }
        image_scratch_relax(&scratch);
        parcel->work_ns += clock_now_ns() - start_ns;
        if (parcel->next_item < parcel->count)
            parcel_defer(parcel, resume_count);
        else
            parcel_return(parcel);
    }
    return NULL;
}

br_status pipeline_create(unsigned threads, struct pipeline **pipeline)
{
    struct pipeline *made = *pipeline = must_calloc(1, sizeof *made);
    *made =
        (struct pipeline){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .threads = threads};
    made->pulses = must_calloc(threads, sizeof *made->pulses);
    for (unsigned i = 0; i < threads; i++) {
        pthread_t thread;
        int error = pthread_create(&thread, NULL, worker_thread, made);
        if (error)
            return fail(BR_LIMIT, "cannot start %u threads: %s", threads, strerror(error));
        pthread_detach(thread);
    }
    return BR_OK;
}

uint32_t pipeline_rows_in_flight(const struct pipeline *pipeline, uint32_t batch_size)
{
    uint32_t wanted = MAX(ROWS_IN_FLIGHT_PER_WORKER * pipeline->threads,
                          MIN(READ_AHEAD_ROWS, READ_AHEAD_BATCHES * batch_size));
    return MIN(wanted, FILLS_MAX * batch_size);
}

uint32_t pipeline_fill_depth(const struct pipeline *pipeline, const struct device *device,
                             uint32_t batch_size)
{
    uint32_t for_workers = howmany(pipeline_rows_in_flight(pipeline, batch_size), batch_size);
    return MAX(for_workers, device->fill_depth);
}
