/* One row of a batch: which sample it is, reading it, and handing its image to the device. Each
 * row ends in exactly one fill_settle, perhaps after going round again as another sample. */
#include "daemon/log.h"
#include "daemon/pipeline/line.h"
#include "daemon/pipeline/origins.h"

#include <stdio.h>
#include <string.h>

enum { REPLACEMENTS_MAX = 16, IGNORED_LABEL = -100, NO_INDEX = -1 };

static const int retry_pauses_ms[] = {20, 200, 1000};

static size_t cell_offset(const struct fill *fill, int field, uint32_t row)
{
    const struct field *about = &fill->plan->layout.fields[field];
    return about->offset + row * field_row_bytes(about);
}

static void *cell(const struct fill *fill, int field, uint32_t row)
{
    return fill->memory->host + cell_offset(fill, field, row);
}

static struct draw_key row_key(const struct fill *fill, uint32_t row)
{
    return (struct draw_key){fill->plan->recipe.seed, fill->at.epoch,
                             steps_place(&fill->plan->steps, fill->at.position, row)};
}

static uint64_t row_sample(const struct fill *fill, uint32_t row)
{
    struct draw_key key = row_key(fill, row);
    uint64_t count = fill->plan->steps.samples;
    if (fill->rows[row].replacements) {
        struct draws draws = draws_start(key, PURPOSE_REPLACE);
        draws.taken = fill->rows[row].replacements - 1U;
        return draw_below(&draws, count);
    }
    return fill->plan->recipe.shuffle ? sampler_shuffle(key.seed, key.epoch, count, key.place)
                                      : key.place;
}

static void log_once(const struct fill *fill, uint64_t sample)
{
    unsigned char bit = (unsigned char)(1U << sample % 8);
    if (!(atomic_fetch_or(&fill->line->readers->logged[sample / 8], bit) & bit))
        log_line(LOG_WARNING, "bad sample %s", status_message());
}

/* The message holds the cause. */
static void row_fail(struct fill *fill, const struct item *item, br_status status)
{
    struct row *row = &fill->rows[item->row];
    unsigned on_error = fill->plan->recipe.on_error;
    char name[MESSAGE_BYTES / 2];
    dataset_sample_name(fill->plan->dataset, item->sample, name, sizeof name);
    status_format("%s%s: %s", status == BR_IO ? "cannot read " : "", name, status_message());
    if (status == BR_BAD_SAMPLE)
        log_once(fill, item->sample);
    bool damage = status == BR_BAD_SAMPLE || (status == BR_IO && on_error == ON_ERROR_REPORT);
    if (!damage || on_error == ON_ERROR_FAIL || row->replacements == REPLACEMENTS_MAX) {
        fill_fail(fill, status);
        fill_settle(fill);
        return;
    }
    if (!row->damage) {
        row->damage = must_strdup(status_message());
        fill_count(fill, COUNTER_BAD, 1);
    }
    row->blank = on_error >= ON_ERROR_BLANK;
    row->replacements++;
    row->host_only = false;
    fill_requeue(fill, item->row);
}

/* What a loss is computed from gets the value that losses ignore. */
static void row_blank(const struct fill *fill, uint32_t row)
{
    const struct plan *plan = fill->plan;
    for (int i = 0; i < (int)plan->layout.field_count; i++) {
        if (i == plan->image)
            continue;
        const struct field *field = &plan->layout.fields[i];
        size_t bytes = field_row_bytes(field), width = field->bits / 8;
        bool scored = i == plan->label || (field->code == BR_INT && !strcmp(field->name, "target"));
        int64_t value = scored ? IGNORED_LABEL : i == plan->index ? NO_INDEX : 0;
        uint8_t *out = memset(cell(fill, i, row), 0, bytes);
        for (size_t at = 0; value && at < bytes; at += width)
            memcpy(out + at, &value, width); /* little-endian */
    }
}

static br_status read_with_retries(struct fill *fill, const struct sample_read *read)
{
    size_t start = read->image ? read->image->size : 0;
    for (size_t try = 0;; try++) {
        br_status status = dataset_read(fill->plan->dataset, read);
        if (status != BR_IO || try == COUNT_OF(retry_pauses_ms) || fill->failed ||
            fill->plan->recipe.on_error == ON_ERROR_REPORT)
            return status;
        if (read->image)
            read->image->size = start;
        clock_sleep_ms(retry_pauses_ms[try]);
    }
}

static br_status read_sample(struct fill *fill, struct item *item, struct buffer *bytes)
{
    const struct plan *plan = fill->plan;
    item->sample = row_sample(fill, item->row);
    item->offset = bytes->size;
    item->kept = cache_find(&fill->cache, item->sample, &item->stamp);
    struct sample_read read = {.sample = item->sample,
                               .epoch_key = {plan->recipe.seed, fill->at.epoch, 0},
                               .shuffle = plan->recipe.shuffle,
                               .image = item->kept ? NULL : bytes,
                               .stamp = item->kept ? NULL : &item->stamp};
    for (int i = 0; i < (int)plan->dataset->field_count; i++)
        read.cells[i] = cell(fill, plan->extra + i, item->row);
    br_status status = read_with_retries(fill, &read);
    item->size = bytes->size - item->offset;
    if (plan->image >= 0)
        origins_note(&fill->rows[item->row], item->sample, status ? STAMP_UNSETTLED : item->stamp);
    if (plan->label >= 0)
        *(int64_t *)cell(fill, plan->label, item->row) = dataset_label(plan->dataset, item->sample);
    *(int64_t *)cell(fill, plan->index, item->row) = dataset_index(plan->dataset, item->sample);
    return status;
}

void row_read(struct fill *fill, struct item *item, struct buffer *bytes)
{
    bool blank = fill->rows[item->row].blank;
    br_status status = BR_OK;
    if (blank)
        row_blank(fill, item->row);
    else if (!fill->failed)
        status = read_sample(fill, item, bytes);

    if (status) {
        row_fail(fill, item, status);
    } else if (fill->plan->image >= 0 && !fill->failed) {
        item->kind = blank ? ITEM_BLANK : ITEM_IMAGE;
    } else {
        fill_count(fill, COUNTER_MADE, !blank && !fill->failed);
        fill_settle(fill);
    }
}

static br_status open_picture(const struct item *item, const uint8_t *bytes, struct image_job *job)
{
    const struct dataset *dataset = job->fill->plan->dataset;
    if (item->kept) {
        picture_from_raw(item->kept->rgb, item->kept->width, item->kept->height, 3, &job->picture);
        job->from_cache = true;
        return BR_OK;
    }
    if (dataset->raw_channels) {
        picture_from_raw(bytes + item->offset, dataset->raw_width, dataset->raw_height,
                         dataset->raw_channels, &job->picture);
        return BR_OK;
    }
    br_status status = picture_probe(item->size ? bytes + item->offset : NULL, item->size,
                                     job->recipe->exif, &job->picture);
    if (status)
        return status;
    job->visit = cache_visit(&job->fill->cache, item->sample, item->stamp, &job->picture);
    return BR_OK;
}

static br_status put_image(struct parcel *parcel, const struct item *item,
                           struct image_scratch *scratch)
{
    struct fill *fill = parcel->fill;
    const struct plan *plan = fill->plan;
    struct image_job job = {.fill = fill,
                            .row = item->row,
                            .offset = cell_offset(fill, plan->image, item->row),
                            .saved_pixels = &parcel->saved_pixels,
                            .format = &plan->format,
                            .recipe = &plan->recipe,
                            .key = row_key(fill, item->row),
                            .scratch = scratch};
    br_status status = open_picture(item, parcel->bytes.data, &job);
    if (status)
        return status;
    /* Only the CPU decoder fills the pixel cache. For `auto` that is worth giving up the GPU's
     * speed only if it spares slow reads. */
    bool prefers_pixels =
        plan->recipe.cache == CACHE_PIXELS ||
        (plan->recipe.jpeg_decoder == JPEG_DECODER_AUTO && fill->line->has_slow_reads);
    job.use_device_decoder = fill->line->use_device_decoder && !fill->rows[item->row].host_only &&
                             !(job.visit.wants_pixels && prefers_pixels);

    struct rect whole = picture_upright(&job.picture);
    job.geometry = geometry_plan(job.recipe, job.key, whole.width, whole.height);
    job.region = taps_region(&job.geometry);
    struct rect crop = geometry_crop(&job.geometry);
    int32_t crop_cell[] = {crop.x, crop.y, crop.width, crop.height, job.geometry.x.flipped};
    memcpy(cell(fill, plan->crop, item->row), crop_cell, sizeof crop_cell);
    status = fill->memory->arena->device->ops->image_put(fill->memory, &job);
    if (!status && job.visit.index_hit)
        fill_count(fill, COUNTER_INDEX_HITS, 1);
    return status;
}

bool row_work(struct parcel *parcel, struct image_scratch *scratch)
{
    struct fill *fill = parcel->fill;
    const struct item *item = &parcel->items[parcel->next_item];
    const struct plan *plan = fill->plan;
    br_status status = BR_OK;
    if (item->kind == ITEM_SETTLED)
        return true;
    if (fill->failed)
        fill_settle(fill);
    else if (item->kind == ITEM_IMAGE)
        status = put_image(parcel, item, scratch);
    else
        status = fill->memory->arena->device->ops->image_zero(
            fill->memory, fill, cell_offset(fill, plan->image, item->row),
            field_row_bytes(&plan->layout.fields[plan->image]));
    if (status == DEVICE_BUSY)
        return false;
    buffer_finish(&parcel->saved_pixels);
    if (status)
        row_fail(fill, item, status);
    return true;
}
