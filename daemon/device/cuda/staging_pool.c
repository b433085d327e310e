#include "daemon/device/cuda/staging_pool.h"

#include "daemon/log.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A buffer has 1/500 of the GPU's memory, within these limits. The largest holds a batch of 256
 * ordinary photos, and each further buffer that a batch needs interrupts the trainer again. */
enum { BUFFER_COUNT = 5, GPU_MEMORY_DIVISOR = 500 };
#define BUFFER_MIN_BYTES (40 * MIB)
#define BUFFER_MAX_BYTES (192 * MIB)

struct pooled_buffer {
    struct staging_buffer buffer; /* first, so that either pointer is the other */
    struct staging_pool *pool;
    pthread_t thread;
    bool has_thread;
    pthread_cond_t submitted;

    /* Under the pool's lock, as is `buffer` until it is submitted and has no writers. */
    enum { BUFFER_FREE, BUFFER_OPEN, BUFFER_SUBMITTED } state;
    unsigned writer_count;
    const struct slot_memory *slot;
};

struct staging_pool {
    const struct gpu *gpu;
    pthread_mutex_t lock;
    bool is_stopping;
    struct pipeline *blocked_pipeline; /* to resume when a buffer is free, or NULL */
    struct pooled_buffer buffers[BUFFER_COUNT];
};

bool staging_can_hold(const struct slot_memory *slot, struct staging_sizes sizes)
{
    const struct staging_pool *pool = slot->arena->state;
    return staging_buffer_fits(&pool->buffers[0].buffer, (struct staging_sizes){0}, sizes);
}

static void submit_buffer(struct pooled_buffer *pooled)
{
    pooled->state = BUFFER_SUBMITTED;
    pthread_cond_signal(&pooled->submitted);
}

static struct pooled_buffer *find_open_buffer(struct staging_pool *pool,
                                              const struct slot_memory *slot)
{
    for (int i = 0; i < BUFFER_COUNT; i++)
        if (pool->buffers[i].state == BUFFER_OPEN && pool->buffers[i].slot == slot)
            return &pool->buffers[i];
    return NULL;
}

/* If there is none, makes sure that one will be: fills that are slow to read must not keep all the
 * buffers open. */
static struct pooled_buffer *find_free_buffer(struct staging_pool *pool)
{
    struct pooled_buffer *fullest = NULL;
    unsigned open_count = 0;
    for (int i = 0; i < BUFFER_COUNT; i++) {
        struct pooled_buffer *pooled = &pool->buffers[i];
        if (pooled->state == BUFFER_FREE)
            return pooled;
        if (pooled->state != BUFFER_OPEN)
            continue;
        open_count++;
        if (!fullest || pooled->buffer.entry_count > fullest->buffer.entry_count)
            fullest = pooled;
    }
    if (open_count > BUFFER_COUNT / 2)
        submit_buffer(fullest);
    return NULL;
}

static struct pooled_buffer *
select_buffer(struct staging_pool *pool, const struct slot_memory *slot, struct staging_sizes sizes)
{
    struct pooled_buffer *pooled = find_open_buffer(pool, slot);
    if (pooled && pooled->buffer.entry_count < STAGING_ENTRIES_MAX &&
        staging_buffer_fits(&pooled->buffer, pooled->buffer.used, sizes))
        return pooled;
    if (pooled)
        submit_buffer(pooled);
    return find_free_buffer(pool);
}

struct staging_entry *staging_reserve_entry(const struct slot_memory *slot, struct fill *fill,
                                            const struct transform *transform,
                                            struct staging_sizes sizes)
{
    struct staging_pool *pool = slot->arena->state;
    struct staging_entry *entry = NULL;
    assert(staging_can_hold(slot, sizes));
    pthread_mutex_lock(&pool->lock);
    struct pooled_buffer *pooled = select_buffer(pool, slot, sizes);
    if (pooled) {
        pooled->state = BUFFER_OPEN;
        pooled->slot = slot;
        pooled->writer_count++;
        pooled->buffer.fill = fill;
        if (transform)
            pooled->buffer.transform = *transform;
        entry = staging_buffer_add_entry(&pooled->buffer, sizes);
    } else {
        pool->blocked_pipeline = fill_get_pipeline(fill);
    }
    pthread_mutex_unlock(&pool->lock);
    return entry;
}

void staging_commit_entry(const struct staging_entry *entry)
{
    struct pooled_buffer *pooled = (struct pooled_buffer *)entry->buffer;
    pthread_mutex_lock(&pooled->pool->lock);
    if (--pooled->writer_count == 0 && pooled->state == BUFFER_SUBMITTED)
        pthread_cond_signal(&pooled->submitted);
    pthread_mutex_unlock(&pooled->pool->lock);
}

void staging_flush_slot(const struct slot_memory *slot)
{
    struct staging_pool *pool = slot->arena->state;
    pthread_mutex_lock(&pool->lock);
    struct pooled_buffer *pooled = find_open_buffer(pool, slot);
    if (pooled)
        submit_buffer(pooled);
    pthread_mutex_unlock(&pool->lock);
}

/* False when the pool is being destroyed. */
static bool wait_for_submission(struct pooled_buffer *pooled)
{
    struct staging_pool *pool = pooled->pool;
    pthread_mutex_lock(&pool->lock);
    while (!pool->is_stopping && (pooled->state != BUFFER_SUBMITTED || pooled->writer_count))
        pthread_cond_wait(&pooled->submitted, &pool->lock);
    bool is_submitted = !pool->is_stopping;
    pthread_mutex_unlock(&pool->lock);
    return is_submitted;
}

static void free_buffer(struct pooled_buffer *pooled)
{
    struct staging_pool *pool = pooled->pool;
    pthread_mutex_lock(&pool->lock);
    pooled->state = BUFFER_FREE;
    struct pipeline *blocked_pipeline = pool->blocked_pipeline;
    pool->blocked_pipeline = NULL;
    pthread_mutex_unlock(&pool->lock);
    if (blocked_pipeline)
        pipeline_resume(blocked_pipeline);
}

static void *run_buffer_thread(void *argument)
{
    struct pooled_buffer *pooled = argument;
    pthread_setname_np(pthread_self(), "br-staging");
    gpu_push_context(pooled->pool->gpu);
    while (wait_for_submission(pooled) && gpu_try_begin_work()) {
        staging_buffer_execute(&pooled->buffer);
        gpu_end_work();
        free_buffer(pooled);
    }
    gpu_pop_context();
    return NULL;
}

static br_status start_buffer(struct pooled_buffer *pooled, const struct gpu *gpu)
{
    size_t bytes = roundup(gpu->device.memory_bytes / GPU_MEMORY_DIVISOR, 2 * MIB);
    br_status status = staging_buffer_init(&pooled->buffer, gpu,
                                           MIN(MAX(bytes, BUFFER_MIN_BYTES), BUFFER_MAX_BYTES));
    if (!status)
        status = gpu_start_thread(&pooled->thread, run_buffer_thread, pooled);
    pooled->has_thread = !status;
    return status;
}

br_status staging_pool_create(const struct gpu *gpu, struct staging_pool **pool)
{
    struct staging_pool *created = must_calloc(1, sizeof *created);
    created->gpu = gpu;
    /* Every worker takes it twice for each image, and holds it for less than a sleep costs. */
    created->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    br_status status = BR_OK;
    gpu_push_context(gpu);
    for (int i = 0; i < BUFFER_COUNT; i++) {
        created->buffers[i].pool = created;
        pthread_cond_init(&created->buffers[i].submitted, NULL);
        if (!status)
            status = start_buffer(&created->buffers[i], gpu);
    }
    gpu_pop_context();
    if (status)
        staging_pool_destroy(created);
    else
        *pool = created;
    return status;
}

void staging_pool_destroy(struct staging_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->is_stopping = true;
    pthread_mutex_unlock(&pool->lock);
    gpu_push_context(pool->gpu);
    for (int i = 0; i < BUFFER_COUNT; i++) {
        pthread_cond_signal(&pool->buffers[i].submitted);
        if (pool->buffers[i].has_thread)
            pthread_join(pool->buffers[i].thread, NULL);
        staging_buffer_deinit(&pool->buffers[i].buffer);
    }
    gpu_pop_context();
    free(pool);
}
