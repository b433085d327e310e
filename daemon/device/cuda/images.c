/* A worker's part in each image: it stages the compressed data, the decoded pixels or the finished
 * image. All three give the same bytes. */
#include "daemon/augment/augment.h"
#include "daemon/device/cuda/staging_pool.h"

#include <string.h>

/* Past this the CPU resizes what it has decoded, rather than fill the staging buffers with it. */
#define UPLOADED_PIXELS_MAX MIB

static size_t get_augment_planes_bytes(const struct image_job *job)
{
    return 6 * (size_t)job->geometry.x.length * job->geometry.y.length;
}

/* What reserve_transform allocates. */
static struct staging_sizes get_transform_sizes(const struct image_job *job)
{
    struct staging_sizes sizes = {0};
    sizes.bytes[REGION_UPLOAD] = staging_align_size(transform_table_bytes(&job->geometry));
    if (augment_wanted(job->recipe))
        sizes.bytes[REGION_UPLOAD] += staging_align_size(sizeof(struct augment_task));
    if (augment_has_effects(job->recipe))
        sizes.bytes[REGION_SCRATCH] = staging_align_size(get_augment_planes_bytes(job));
    return sizes;
}

static void write_augment_task(struct staging_entry *entry, const struct image_job *job)
{
    struct mirrored_memory memory =
        staging_entry_allocate(entry, REGION_UPLOAD, sizeof(struct augment_task));
    struct augment_task *task = memory.host;
    augment_draw(job->recipe, job->key, &task->augmentation);
    task->out = entry->task->out;
    task->planes = NULL;
    if (augment_has_effects(job->recipe)) {
        size_t bytes = get_augment_planes_bytes(job);
        task->planes = (uint8_t *)staging_entry_allocate(entry, REGION_SCRATCH, bytes).device;
        entry->task->out = task->planes;
    }
    entry->task->augment = (const struct augment_task *)memory.device;
}

/* Leaves the caller to set the task's source and to commit the entry. NULL if the GPU is busy. */
static struct staging_entry *reserve_transform(struct slot_memory *slot,
                                               const struct image_job *job,
                                               struct staging_sizes sizes, enum decoder decoder)
{
    struct transform transform = transform_of(&job->geometry, job->format);
    transform.augments = augment_wanted(job->recipe);
    transform.has_planes = augment_has_effects(job->recipe);
    struct staging_entry *entry = staging_reserve_entry(slot, job->fill, &transform, sizes);
    if (!entry)
        return NULL;
    entry->row = job->row;
    entry->decoder = decoder;
    struct mirrored_memory tables =
        staging_entry_allocate(entry, REGION_UPLOAD, transform_table_bytes(&job->geometry));
    *entry->task = transform_task_make(&job->geometry, tables.host, tables.device);
    entry->task->out = (void *)(get_slot_address(slot) + job->offset);
    if (transform.augments)
        write_augment_task(entry, job);
    return entry;
}

static enum staging_region get_jpeg_region(const struct image_job *job, enum jpeg_buffer buffer)
{
    if (buffer < JPEG_UPLOAD_COUNT)
        return REGION_UPLOAD;
    return buffer == JPEG_NEW_POINTS && job->visit.needs_index ? REGION_DOWNLOAD : REGION_SCRATCH;
}

/* False if the CPU must decode the picture. */
static bool plan_jpeg(const struct slot_memory *slot, const struct image_job *job,
                      struct jpeg_plan *plan, struct staging_sizes *sizes)
{
    const struct picture *picture = &job->picture;
    struct rect crop =
        orientation_stored_rect(picture->orientation, picture->width, picture->height, job->region);
    if (!transform_fits(&job->geometry) ||
        !jpeg_plan_init(plan, picture, crop, &job->scratch->picture.stored))
        return false;
    *sizes = get_transform_sizes(job);
    for (int i = 0; i < JPEG_BUFFER_COUNT; i++)
        sizes->bytes[get_jpeg_region(job, i)] += staging_align_size(plan->buffer_bytes[i]);
    return staging_can_hold(slot, *sizes);
}

static br_status stage_jpeg(struct slot_memory *slot, const struct image_job *job,
                            struct jpeg_plan *plan, struct staging_sizes sizes)
{
    struct staging_entry *entry = reserve_transform(slot, job, sizes, DECODER_CUDA);
    if (!entry)
        return DEVICE_BUSY;
    struct mirrored_memory buffers[JPEG_BUFFER_COUNT];
    for (int i = 0; i < JPEG_BUFFER_COUNT; i++)
        buffers[i] = staging_entry_allocate(entry, get_jpeg_region(job, i), plan->buffer_bytes[i]);
    jpeg_plan_write(plan, buffers, entry->jpeg_result.device);
    transform_task_set_source(entry->task, buffers[JPEG_RGB].device, plan->rgb_stride,
                              plan->rgb_crop, job->picture.orientation);
    entry->jpeg_task = buffers[JPEG_TASK].device;
    memcpy(entry->thread_block_counts, plan->thread_block_counts, sizeof plan->thread_block_counts);
    entry->visit = job->visit;
    entry->seek_points = buffers[JPEG_NEW_POINTS].host;
    entry->seek_point_count = plan->task.seek_point_count;
    staging_commit_entry(entry);
    return BR_OK;
}

/* If the GPU is busy, saves the decoded pixels for the next call. */
static br_status stage_pixels(struct slot_memory *slot, const struct image_job *job,
                              struct staging_sizes sizes)
{
    struct buffer *saved = job->saved_pixels;
    struct rect rect = {0, 0, job->region.width, job->region.height};
    size_t stride = 3 * (size_t)rect.width, bytes = stride * rect.height;
    struct pixels pixels = {saved->data, stride, rect.width, rect.height};
    br_status status = saved->size ? BR_OK : image_decode(job, &pixels);
    if (status)
        return status;
    struct staging_entry *entry = reserve_transform(slot, job, sizes, image_host_decoder(job));
    if (!entry && !saved->size) {
        if (!buffer_reset(saved, bytes))
            return BR_LIMIT;
        pixels_pack_rows(&pixels, saved->data);
    }
    if (!entry)
        return DEVICE_BUSY;
    struct mirrored_memory source = staging_entry_allocate(entry, REGION_UPLOAD, bytes);
    pixels_pack_rows(&pixels, source.host);
    transform_task_set_source(entry->task, source.device, stride, rect, 1);
    staging_commit_entry(entry);
    return BR_OK;
}

/* For an image that fits no staging buffer, or shrinks too much for the transform kernel. */
static br_status stage_finished_image(struct slot_memory *slot, const struct image_job *job)
{
    struct buffer *output = job->saved_pixels;
    if (!output->size) {
        size_t bytes =
            3 * dtype_bytes(job->format->dtype) * job->geometry.x.length * job->geometry.y.length;
        struct pixels pixels;
        br_status status = image_decode(job, &pixels);
        if (!status)
            status =
                buffer_reset(output, bytes) ? image_finish(job, &pixels, output->data) : BR_LIMIT;
        if (status)
            return status;
    }
    /* The entry uses no scratch space, but reserving it bounds the host memory that is waiting. */
    struct staging_sizes sizes = {.bytes[REGION_SCRATCH] = staging_align_size(output->size)};
    while (!staging_can_hold(slot, sizes))
        sizes.bytes[REGION_SCRATCH] = staging_align_size(sizes.bytes[REGION_SCRATCH] / 2);
    struct staging_entry *entry = staging_reserve_entry(slot, job->fill, NULL, sizes);
    if (!entry)
        return DEVICE_BUSY;
    entry->decoder = image_host_decoder(job);
    entry->task->out = (void *)(get_slot_address(slot) + job->offset);
    entry->host_output = *output;
    *output = (struct buffer){0};
    staging_commit_entry(entry);
    return BR_OK;
}

br_status gpu_image_put(struct slot_memory *slot, const struct image_job *job)
{
    struct jpeg_plan plan;
    struct staging_sizes sizes;
    if (job->use_device_decoder && !job->saved_pixels->size && plan_jpeg(slot, job, &plan, &sizes))
        return stage_jpeg(slot, job, &plan, sizes);
    size_t pixel_count = (size_t)job->region.width * job->region.height;
    sizes = get_transform_sizes(job);
    sizes.bytes[REGION_UPLOAD] += staging_align_size(3 * pixel_count);
    if (transform_fits(&job->geometry) && pixel_count <= UPLOADED_PIXELS_MAX &&
        staging_can_hold(slot, sizes))
        return stage_pixels(slot, job, sizes);
    return stage_finished_image(slot, job);
}

br_status gpu_image_zero(struct slot_memory *slot, struct fill *fill, size_t offset, size_t bytes)
{
    struct staging_entry *entry =
        staging_reserve_entry(slot, fill, NULL, (struct staging_sizes){0});
    if (!entry)
        return DEVICE_BUSY;
    entry->task->out = (void *)(get_slot_address(slot) + offset);
    entry->zeroed_bytes = bytes;
    staging_commit_entry(entry);
    return BR_OK;
}
