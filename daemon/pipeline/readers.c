/* One dataset's reading threads. Each may wait for the file system, so another is started whenever
 * the last idle one gets work, and one that stays idle ends. */
#include "daemon/cache/shelf.h"
#include "daemon/log.h"
#include "daemon/pipeline/line.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { READERS_PER_WORKER = 64, READERS_MAX = 512, IDLE_MOST_S = 1 };

static void *reader_thread(void *argument);

/* With the lock held. Returns an error number. */
static int reader_start(struct readers *readers)
{
    pthread_t thread;
    int error = pthread_create(&thread, NULL, reader_thread, readers);
    if (!error)
        pthread_detach(thread);
    readers->count += !error;
    readers->idle += !error;
    return error;
}

/* With the lock held. Returns false if no work came for a long time. */
static bool reader_idle(struct readers *readers)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += IDLE_MOST_S;
    if (readers->idle == 1)
        return pthread_cond_wait(&readers->work, &readers->pipeline->lock) == 0;
    return pthread_cond_timedwait(&readers->work, &readers->pipeline->lock, &until) == 0;
}

/* After NULL the thread no longer counts, and `readers` may be gone. */
static struct parcel *wait_for_rows(struct readers *readers, bool first)
{
    struct parcel *parcel = NULL;
    pthread_mutex_lock(&readers->pipeline->lock);
    readers->idle += !first;
    for (bool needed = true; !readers->stopping && !(parcel = parcel_claim(readers)) && needed;)
        needed = reader_idle(readers) || readers->idle == 1;
    readers->idle--;
    if (parcel && readers->idle == 0 && readers->count < readers->most)
        reader_start(readers); /* or we do with those that there are */
    if (!parcel && --readers->count == 0)
        pthread_cond_signal(&readers->work); /* to readers_destroy */
    pthread_mutex_unlock(&readers->pipeline->lock);
    return parcel;
}

/* Returns whether it has left anything for a worker. */
static bool parcel_read(struct parcel *parcel)
{
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    int64_t start_ns = clock_now_ns();
    bool work_left = false;
    for (uint32_t i = 0; i < parcel->count; i++) {
        row_read(parcel->fill, &parcel->items[i], &parcel->bytes);
        work_left |= parcel->items[i].kind != ITEM_SETTLED;
    }
    parcel->read_ns = clock_now_ns() - start_ns;
    getrusage(RUSAGE_THREAD, &after);
    parcel->preempted = after.ru_nivcsw > before.ru_nivcsw && after.ru_nvcsw == before.ru_nvcsw;
    return work_left;
}

static void *reader_thread(void *argument)
{
    pthread_setname_np(pthread_self(), "br-reader");
    for (struct parcel *parcel = NULL; (parcel = wait_for_rows(argument, !parcel));) {
        if (parcel_read(parcel))
            parcel_load(parcel);
        else
            parcel_return(parcel);
    }
    return NULL;
}

br_status readers_create(struct pipeline *pipeline, const struct dataset *dataset,
                         uint64_t options_hash, struct readers **readers)
{
    struct readers *made = must_calloc(1, sizeof *made);
    made->pipeline = pipeline;
    made->most = MIN(READERS_PER_WORKER * pipeline->threads, READERS_MAX);
    pthread_cond_init(&made->work, NULL);
    TAILQ_INIT(&made->lines);
    made->cache = shelf_borrow(dataset, options_hash);
    made->logged = calloc(dataset->count / 8 + 1, 1);
    br_status status = made->logged ? BR_OK : fail_memory("the dataset");
    pthread_mutex_lock(&pipeline->lock);
    int error = status ? 0 : reader_start(made);
    pthread_mutex_unlock(&pipeline->lock);
    if (error)
        status = fail(BR_LIMIT, "cannot start a thread to read with: %s", strerror(error));
    if (status)
        readers_destroy(made);
    else
        *readers = made;
    return status;
}

void readers_destroy(struct readers *readers)
{
    pthread_mutex_lock(&readers->pipeline->lock);
    readers->stopping = true;
    pthread_cond_broadcast(&readers->work);
    while (readers->count > 0)
        pthread_cond_wait(&readers->work, &readers->pipeline->lock);
    pthread_mutex_unlock(&readers->pipeline->lock);
    pthread_cond_destroy(&readers->work);
    shelf_return(readers->cache);
    free((void *)readers->logged);
    free(readers);
}
