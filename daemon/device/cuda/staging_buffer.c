#include "daemon/device/cuda/staging_buffer.h"

#include "daemon/cache/seek_index.h"

struct staging_header {
    struct transform_task transform_tasks[STAGING_ENTRIES_MAX];
    struct jpeg_batch jpeg_batch;
};

#define HEADER_BYTES staging_align_size(sizeof(struct staging_header))
#define RESULTS_BYTES staging_align_size(STAGING_ENTRIES_MAX * sizeof(struct jpeg_result))

br_status staging_buffer_init(struct staging_buffer *buffer, const struct gpu *gpu,
                              size_t device_bytes)
{
    buffer->gpu = gpu;
    buffer->device_bytes = device_bytes;
    buffer->upload_bytes = staging_align_size(device_bytes / 3);
    buffer->download_bytes = staging_align_size(device_bytes / 32);
    CUresult result = cu.MemAlloc(&buffer->device, device_bytes);
    if (!result)
        result = cu.MemHostAlloc((void **)&buffer->pinned,
                                 buffer->upload_bytes + buffer->download_bytes, 0);
    if (!result)
        result = cu.StreamCreate(&buffer->stream, CU_STREAM_NON_BLOCKING);
    if (!result)
        result = cu.EventCreate(&buffer->completion_event,
                                CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
    return gpu_check_result(gpu, result, "allocate GPU memory to decode images in");
}

void staging_buffer_deinit(struct staging_buffer *buffer)
{
    if (buffer->completion_event)
        cu.EventDestroy(buffer->completion_event);
    if (buffer->stream)
        cu.StreamDestroy(buffer->stream);
    if (buffer->pinned)
        cu.MemFreeHost(buffer->pinned);
    if (buffer->device)
        cu.MemFree(buffer->device);
}

bool staging_buffer_fits(const struct staging_buffer *buffer, struct staging_sizes used,
                         struct staging_sizes sizes)
{
    size_t upload = HEADER_BYTES + used.bytes[REGION_UPLOAD] + sizes.bytes[REGION_UPLOAD];
    size_t download = RESULTS_BYTES + used.bytes[REGION_DOWNLOAD] + sizes.bytes[REGION_DOWNLOAD];
    size_t scratch = used.bytes[REGION_SCRATCH] + sizes.bytes[REGION_SCRATCH];
    return upload <= buffer->upload_bytes && download <= buffer->download_bytes &&
           upload + scratch + buffer->download_bytes <= buffer->device_bytes;
}

/* `offset` counts from the results. */
static struct mirrored_memory get_download_memory(const struct staging_buffer *buffer,
                                                  size_t offset)
{
    return (struct mirrored_memory){buffer->pinned + buffer->upload_bytes + offset,
                                    buffer->device + buffer->device_bytes - buffer->download_bytes +
                                        offset};
}

struct staging_entry *staging_buffer_add_entry(struct staging_buffer *buffer,
                                               struct staging_sizes sizes)
{
    size_t *used = buffer->used.bytes;
    size_t upload_offset = HEADER_BYTES + used[REGION_UPLOAD];
    size_t download_offset = RESULTS_BYTES + used[REGION_DOWNLOAD];
    for (int region = 0; region < REGION_COUNT; region++)
        used[region] += sizes.bytes[region];
    uint32_t index = buffer->entry_count++;
    struct staging_entry *entry = &buffer->entries[index];
    *entry = (struct staging_entry){
        .buffer = buffer,
        .free_memory = {[REGION_UPLOAD] = {buffer->pinned + upload_offset,
                                           buffer->device + upload_offset},
                        [REGION_DOWNLOAD] = get_download_memory(buffer, download_offset),
                        [REGION_SCRATCH] = {NULL, get_download_memory(buffer, 0).device -
                                                      used[REGION_SCRATCH]}},
        .jpeg_result = get_download_memory(buffer, index * sizeof(struct jpeg_result)),
        .task = &((struct staging_header *)buffer->pinned)->transform_tasks[index]};
    *entry->task = (struct transform_task){0};
    return entry;
}

struct mirrored_memory staging_entry_allocate(struct staging_entry *entry,
                                              enum staging_region region, size_t bytes)
{
    struct mirrored_memory *next = &entry->free_memory[region], allocated = *next;
    next->device += staging_align_size(bytes);
    if (next->host)
        next->host = (uint8_t *)next->host + staging_align_size(bytes);
    return allocated;
}

/* The rows that no kernel writes. */
static CUresult queue_direct_writes(const struct staging_buffer *buffer)
{
    CUresult result = CUDA_SUCCESS;
    for (uint32_t i = 0; !result && i < buffer->entry_count; i++) {
        const struct staging_entry *entry = &buffer->entries[i];
        CUdeviceptr out = (CUdeviceptr)entry->task->out;
        if (entry->zeroed_bytes)
            result = cu.MemsetD8Async(out, 0, entry->zeroed_bytes, buffer->stream);
        else if (entry->host_output.size)
            result = cu.MemcpyHtoDAsync(out, entry->host_output.data, entry->host_output.size,
                                        buffer->stream);
    }
    return result;
}

static CUresult queue_work(const struct staging_buffer *buffer)
{
    const struct kernels *kernels = &buffer->gpu->kernels;
    struct jpeg_batch *jpegs = &((struct staging_header *)buffer->pinned)->jpeg_batch;
    *jpegs = (struct jpeg_batch){0};
    for (uint32_t i = 0; i < buffer->entry_count; i++) {
        const struct staging_entry *entry = &buffer->entries[i];
        if (entry->decoder == DECODER_CUDA)
            jpeg_batch_add_task(jpegs, entry->jpeg_task, entry->thread_block_counts);
    }
    CUresult result = queue_direct_writes(buffer);
    if (!result)
        result =
            cu.MemcpyHtoDAsync(buffer->device, buffer->pinned,
                               HEADER_BYTES + buffer->used.bytes[REGION_UPLOAD], buffer->stream);
    CUdeviceptr uploaded_jpegs = buffer->device + offsetof(struct staging_header, jpeg_batch);
    for (int kernel = 0; !result && kernel < JPEG_KERNEL_COUNT; kernel++)
        result = jpeg_batch_launch(kernels, kernel, jpegs, uploaded_jpegs, buffer->stream);
    if (!result && buffer->transform.shape.width)
        result = transform_launch(kernels, &buffer->transform, buffer->device, buffer->entry_count,
                                  buffer->stream);
    struct mirrored_memory results = get_download_memory(buffer, 0);
    if (!result && jpegs->task_count)
        result =
            cu.MemcpyDtoHAsync(results.host, results.device,
                               RESULTS_BYTES + buffer->used.bytes[REGION_DOWNLOAD], buffer->stream);
    return result ? result : cu.EventRecord(buffer->completion_event, buffer->stream);
}

static void report_row(struct fill *fill, struct staging_entry *entry)
{
    buffer_finish(&entry->host_output);
    if (entry->decoder == DECODER_CUDA && !jpeg_result_is_valid(entry->jpeg_result.host)) {
        fill_row_refused(fill, entry->row);
        return;
    }
    if (entry->visit.needs_index)
        cache_store_index(&entry->visit,
                          seek_index_from_points(entry->seek_points, entry->seek_point_count));
    fill_row_done(fill, entry->decoder);
}

void staging_buffer_execute(struct staging_buffer *buffer)
{
    gpu_check_fatal(buffer->gpu, queue_work(buffer), "start work on a batch");
    gpu_check_fatal(buffer->gpu, cu.EventSynchronize(buffer->completion_event), "make a batch");
    for (uint32_t i = 0; i < buffer->entry_count; i++)
        report_row(buffer->fill, &buffer->entries[i]);
    buffer->transform = (struct transform){0};
    buffer->used = (struct staging_sizes){0};
    buffer->entry_count = 0;
}
