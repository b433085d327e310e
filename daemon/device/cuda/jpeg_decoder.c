#include "daemon/device/cuda/jpeg_decoder.h"

#include "daemon/decode/jpeg.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* So that a position in bits fits in the state of a subsequence. */
#define FILE_MAX_BYTES (60 * MIB)

/* libjpeg does not filter the chroma of a narrower image. */
enum { SUBSAMPLED_WIDTH_MIN = 5 };

static bool has_supported_sampling(const struct scan *scan)
{
    for (uint32_t c = 1; c < scan->component_count; c++)
        if (scan->components[c].across != 1 || scan->components[c].down != 1)
            return false;
    const struct scan_component *luma = &scan->components[0];
    return luma->across <= 2 && luma->down <= 2 &&
           (luma->across == 1 || scan->width >= SUBSAMPLED_WIDTH_MIN);
}

static void copy_header(struct jpeg_task *task, const struct scan *scan)
{
    task->blocks_per_mcu = scan->block_count;
    task->block_count = scan->mcu_count * scan->block_count;
    task->blocks_per_segment = scan->segment_mcus * scan->block_count;
    task->mcu_column_count = scan->columns;
    task->h_sampling = scan->components[0].across;
    task->v_sampling = scan->components[0].down;
    for (uint32_t c = 0; c < MIN(scan->component_count, SCAN_COMPONENTS_MAX); c++) {
        task->dc_table_mask |= (uint32_t)scan->components[c].dc_table << c;
        task->ac_table_mask |= (uint32_t)scan->components[c].ac_table << c;
        for (int k = 0; k < 64; k++)
            task->quantizers[c][k] = scan->components[c].quantisers[scan_zigzag[k]];
    }
    for (int i = 0; i < SCAN_TABLES; i++) {
        task->huffman_specs[i] = scan->dc[i].spec;
        task->huffman_specs[FIRST_AC_TABLE + i] = scan->ac[i].spec;
    }
}

static void plan_crop(struct jpeg_plan *plan, const struct scan *scan, struct rect crop)
{
    struct jpeg_task *task = &plan->task;
    struct rect mcus = scan_cover(scan, crop), covered = scan_pixels(scan, mcus);
    task->crop_mcu_columns = (uint32_t)mcus.width;
    task->crop_mcu_rows = (uint32_t)mcus.height;
    task->first_block = (mcus.y * scan->columns + mcus.x) * task->blocks_per_mcu;
    task->end_block =
        task->first_block + ((mcus.height - 1) * scan->columns + mcus.width) * task->blocks_per_mcu;
    task->last_chroma_x = (covered.width - 1) / (int32_t)task->h_sampling;
    task->last_chroma_y = (covered.height - 1) / (int32_t)task->v_sampling;

    int32_t left = crop.x - covered.x;
    task->first_group = (uint32_t)left / COLOR_GROUP_PIXELS;
    task->groups_per_row = howmany(left + crop.width, COLOR_GROUP_PIXELS) - task->first_group;
    task->first_row = (uint32_t)(crop.y - covered.y);
    task->row_count = (uint32_t)crop.height;
    plan->rgb_crop = (struct rect){left % COLOR_GROUP_PIXELS, 0, crop.width, crop.height};
    plan->rgb_stride = (size_t)task->groups_per_row * COLOR_GROUP_PIXELS * 3;

    uint32_t crop_block_count = task->crop_mcu_columns * task->crop_mcu_rows * task->blocks_per_mcu;
    plan->buffer_bytes[JPEG_LOCATIONS] =
        (task->end_block - task->first_block) * sizeof(struct block_location);
    plan->buffer_bytes[JPEG_PLANES] = (size_t)crop_block_count * 64;
    plan->buffer_bytes[JPEG_RGB] = plan->rgb_stride * task->row_count;
    plan->thread_block_counts[GRID_IDCT] = howmany(crop_block_count, IDCT_THREADS);
    plan->thread_block_counts[GRID_COLOR] =
        howmany(task->groups_per_row * task->row_count, COLOR_THREADS);
}

/* Without an index the kernels need all the data. False if restart markers are missing. */
static bool plan_whole_scan(struct jpeg_plan *plan, struct scan *scan)
{
    struct jpeg_task *task = &plan->task;
    scan_load(scan, SIZE_MAX);
    task->segment_count = howmany(scan->mcu_count, scan->segment_mcus);
    if (scan->segment_count < task->segment_count)
        return false;
    task->end_bit = scan->segment_end_bits[task->segment_count - 1];
    task->seek_point_count = task->segment_count + task->end_bit / SUBSEQUENCE_BITS;
    plan->buffer_bytes[JPEG_NEW_POINTS] = task->seek_point_count * sizeof(struct seek_point);
    plan->buffer_bytes[JPEG_SUBSEQUENCES] = task->seek_point_count * sizeof(struct subsequence);
    plan->thread_block_counts[GRID_SYNC] = howmany(task->seek_point_count, SYNC_TILE_SUBSEQUENCES);
    return true;
}

/* With one they need the data between the seek points around the crop. False if it is missing. */
static bool plan_indexed_range(struct jpeg_plan *plan, struct scan *scan,
                               const struct seek_index *index)
{
    struct jpeg_task *task = &plan->task;
    const struct seek_point *first = seek_index_find_point(index, task->first_block);
    const struct seek_point *end = seek_index_find_point(index, task->end_block - 1) + 1;
    uint32_t end_bit = end < index->points + index->point_count ? end->bit : UINT32_MAX;
    scan_load(scan, end_bit / 8 + 1);
    task->segment_count = scan->segment_count;
    task->first_bit = first->bit / 32 * 32;
    task->end_bit = MIN(end_bit, scan->segment_end_bits[scan->segment_count - 1]);
    task->seek_point_count = (uint32_t)(end - first);
    plan->upload_sources[JPEG_CACHED_POINTS] = first;
    plan->buffer_bytes[JPEG_CACHED_POINTS] = task->seek_point_count * sizeof *first;
    return task->first_bit <= task->end_bit;
}

bool jpeg_plan_init(struct jpeg_plan *plan, const struct picture *picture, struct rect crop,
                    struct buffer *scratch)
{
    struct scan *scan =
        picture->size <= FILE_MAX_BYTES ? jpeg_read_scan_header(picture, 0, scratch) : NULL;
    if (!scan || !has_supported_sampling(scan))
        return false;
    *plan = (struct jpeg_plan){0};
    struct jpeg_task *task = &plan->task;
    copy_header(task, scan);
    plan_crop(plan, scan, crop);
    const struct seek_index *index = picture->jpeg.index;
    if (!(index ? plan_indexed_range(plan, scan, index) : plan_whole_scan(plan, scan)))
        return false;
    plan->thread_block_counts[GRID_LOCATE] = howmany(task->seek_point_count, LOCATE_THREADS);
    plan->upload_sources[JPEG_TASK] = task;
    plan->buffer_bytes[JPEG_TASK] = sizeof *task;
    plan->upload_sources[JPEG_DATA] = scan->data + task->first_bit / 8;
    plan->buffer_bytes[JPEG_DATA] = (task->end_bit - task->first_bit) / 8 + JPEG_DATA_PADDING_BYTES;
    plan->upload_sources[JPEG_SEGMENTS] = scan->segment_end_bits;
    plan->buffer_bytes[JPEG_SEGMENTS] = task->segment_count * sizeof(uint32_t);
    plan->buffer_bytes[JPEG_LOOKUP] = sizeof(uint16_t[HUFFMAN_TABLE_COUNT][LOOKUP_ENTRIES]);
    return true;
}

/* Pinned memory is not in the CPU's caches, and only the GPU will read it. Non-temporal stores
 * spare the CPU from reading it first. */
static void copy_to_pinned(uint8_t *out, const uint8_t *in, size_t bytes)
{
    size_t offset = 0;
#ifdef __SSE2__
    for (; offset < bytes / 64 * 64; offset += 16)
        _mm_stream_si128((__m128i *)(out + offset),
                         _mm_loadu_si128((const __m128i *)(in + offset)));
    _mm_sfence();
#endif
    memcpy(out + offset, in + offset, bytes - offset);
}

void jpeg_plan_write(struct jpeg_plan *plan,
                     const struct mirrored_memory buffers[JPEG_BUFFER_COUNT], CUdeviceptr result)
{
    struct jpeg_task *task = &plan->task;
    bool is_indexed = plan->upload_sources[JPEG_CACHED_POINTS];
    task->words = (void *)buffers[JPEG_DATA].device;
    task->segment_end_bits = (void *)buffers[JPEG_SEGMENTS].device;
    task->seek_points = (void *)buffers[is_indexed ? JPEG_CACHED_POINTS : JPEG_NEW_POINTS].device;
    task->subsequences = is_indexed ? NULL : (void *)buffers[JPEG_SUBSEQUENCES].device;
    task->lookup = (void *)buffers[JPEG_LOOKUP].device;
    task->locations = (void *)buffers[JPEG_LOCATIONS].device;
    task->planes = (void *)buffers[JPEG_PLANES].device;
    task->rgb = (void *)buffers[JPEG_RGB].device;
    task->result = (void *)result;
    for (int i = 0; i < JPEG_UPLOAD_COUNT; i++)
        if (plan->upload_sources[i])
            copy_to_pinned(buffers[i].host, plan->upload_sources[i], plan->buffer_bytes[i]);
}

void jpeg_batch_add_task(struct jpeg_batch *batch, CUdeviceptr task,
                         const uint32_t thread_block_counts[GRID_COUNT])
{
    uint32_t index = batch->task_count++;
    batch->tasks[index] = (const struct jpeg_task *)task;
    for (int grid = 0; grid < GRID_COUNT; grid++) {
        uint32_t *firsts = batch->first_thread_blocks[grid];
        firsts[index + 1] = firsts[index] + thread_block_counts[grid];
    }
}

CUresult jpeg_batch_launch(const struct kernels *kernels, enum jpeg_kernel kernel,
                           const struct jpeg_batch *batch, CUdeviceptr uploaded, CUstream stream)
{
    const uint32_t count = batch->task_count;
    const uint32_t(*firsts)[JPEG_TASKS_MAX + 1] = batch->first_thread_blocks;
    const struct {
        uint32_t block_count, thread_count;
    } shapes[JPEG_KERNEL_COUNT] = {
        [JPEG_BUILD_TABLES] = {count * HUFFMAN_TABLE_COUNT, SYNC_THREADS},
        [JPEG_SYNCHRONIZE] = {firsts[GRID_SYNC][count], SYNC_THREADS},
        [JPEG_BUILD_INDEX] = {firsts[GRID_SYNC][count] ? count : 0, SYNC_THREADS},
        [JPEG_LOCATE_BLOCKS] = {firsts[GRID_LOCATE][count], LOCATE_THREADS},
        [JPEG_DECODE_BLOCKS] = {firsts[GRID_IDCT][count], IDCT_THREADS},
        [JPEG_CONVERT_COLOR] = {firsts[GRID_COLOR][count], COLOR_THREADS}};
    if (shapes[kernel].block_count == 0)
        return CUDA_SUCCESS;
    return cu.LaunchKernel(kernels->jpeg[kernel], shapes[kernel].block_count, 1, 1,
                           shapes[kernel].thread_count, 1, 1, 0, stream, (void *[]){&uploaded},
                           NULL);
}
