/* A fill's life: it queues its rows, counts them home, and has the device seal the slot. */
#include "daemon/log.h"
#include "daemon/pipeline/line.h"
#include "daemon/pipeline/origins.h"

#include <stdlib.h>

struct pipeline *fill_get_pipeline(const struct fill *fill)
{
    return fill->line->readers->pipeline;
}

void fill_init(struct fill *fill, struct line *line, struct slot_memory *memory)
{
    fill->line = line;
    fill->plan = line->plan;
    fill->memory = memory;
    const struct options *recipe = &line->plan->recipe;
    fill->cache = (struct cache_user){recipe->cache == CACHE_NONE ? NULL : line->readers->cache,
                                      line->plan->dataset, recipe->cache, recipe->exif};
    fill->rows = must_calloc(line->plan->steps.batch_size, sizeof *fill->rows);
    fill->queue = must_calloc(line->plan->steps.batch_size, sizeof *fill->queue);
}

static void forget_rows(struct fill *fill)
{
    for (uint32_t row = 0; row < fill->row_count; row++) {
        free(fill->rows[row].damage);
        fill->rows[row] = (struct row){0};
    }
}

void fill_finish(struct fill *fill)
{
    forget_rows(fill);
    free(fill->rows);
    free(fill->queue);
}

static void fill_reset(struct fill *fill, struct cursor at)
{
    forget_rows(fill);
    fill->at = at;
    fill->row_count = steps_rows(&fill->plan->steps, at.position);
    fill->sample_count = steps_samples(&fill->plan->steps, at.position);
    fill->failure.status = BR_OK;
    fill->failed = false;
    for (int i = 0; i < COUNTER_COUNT; i++)
        fill->counters[i] = 0;
}

/* While the workers keep up, a fill is finished before the next few start. When they do not, the
 * GPU decodes until `fill_depth` fills in a row have started with few others in flight. */
void line_choose_decoder(struct line *line, uint32_t running_fill_count, uint32_t fill_depth)
{
    if (running_fill_count > fill_depth / 2)
        line->device_decoder_fill_count = fill_depth;
    else if (line->device_decoder_fill_count > 0)
        line->device_decoder_fill_count--;
    unsigned option = line->plan->recipe.jpeg_decoder;
    line->use_device_decoder = option == JPEG_DECODER_AUTO ? line->device_decoder_fill_count > 0
                                                           : option == JPEG_DECODER_CUDA;
}

void fill_start(struct fill *fill, struct cursor at)
{
    fill_reset(fill, at);
    for (uint32_t row = 0; row < fill->row_count; row++) {
        fill->queue[row] = row;
        fill->rows[row].blank = row >= fill->sample_count;
    }
    fill->queue_first = 0;
    fill->unfinished = fill->queued = fill->unsent = fill->row_count;
    pthread_mutex_lock(&fill_get_pipeline(fill)->lock);
    TAILQ_INSERT_TAIL(&fill->line->fills, fill, link);
    pthread_mutex_unlock(&fill_get_pipeline(fill)->lock);
    pthread_cond_signal(&fill->line->readers->work);
}

void fill_copy(struct fill *fill, const struct fill *source)
{
    fill_reset(fill, source->at);
    for (uint32_t row = 0; row < fill->row_count; row++) {
        origins_copy(&fill->rows[row], &source->rows[row]);
        if (source->rows[row].damage)
            fill->rows[row].damage = must_strdup(source->rows[row].damage);
    }
    if (source->failure.status) {
        fill->failure = source->failure;
        fill_done(fill);
    } else {
        fill->memory->arena->device->ops->copy(fill->memory, source->memory, fill);
    }
}

void fill_requeue(struct fill *fill, uint32_t row)
{
    pthread_mutex_t *lock = &fill_get_pipeline(fill)->lock;
    pthread_mutex_lock(lock);
    if (fill->queued == 0)
        TAILQ_INSERT_HEAD(&fill->line->fills, fill, link);
    fill->queue[(fill->queue_first + fill->queued++) % fill->row_count] = row;
    fill->unsent++;
    pthread_cond_signal(&fill->line->readers->work);
    pthread_mutex_unlock(lock);
}

void fill_fail(struct fill *fill, br_status status)
{
    if (!atomic_exchange(&fill->failed, true))
        failure_save(&fill->failure, status);
}

void fill_cancel(struct fill *fill)
{
    fill_fail(fill, fail(BR_CANCELLED, "nobody wants the batch"));
}

void fill_settle(struct fill *fill)
{
    if (atomic_fetch_sub(&fill->unfinished, 1) != 1)
        return;
    if (fill->failed)
        fill_done(fill);
    else
        fill->memory->arena->device->ops->seal(fill->memory, fill);
}

void fill_row_done(struct fill *fill, enum decoder decoder)
{
    if (decoder != DECODER_NONE) {
        fill_count(fill, (int)decoder, 1);
        fill_count(fill, COUNTER_MADE, 1);
    }
    fill_settle(fill);
}

void fill_row_refused(struct fill *fill, uint32_t row)
{
    fill->rows[row].host_only = true;
    fill_requeue(fill, row);
}

void fill_done(struct fill *fill)
{
    errand_post(&fill->finished);
}
