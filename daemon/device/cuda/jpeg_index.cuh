/* Validates a JPEG's data and builds its seek index, in parallel.
 *
 * The data is cut at every multiple of SUBSEQUENCE_BITS and at every restart marker. A thread
 * decodes the blocks that start in one such subsequence: first from a guessed state, and again
 * whenever its predecessor's exit state differs from its own entry state. Huffman codes
 * synchronize by themselves, so few rounds reach the fixed point, which is what a sequential
 * decoder finds. */
#pragma once

#include "daemon/device/cuda/jpeg_huffman.cuh"

/* Of each of the two kernels. Periodic data, as from a blank background, may never synchronize,
 * and each round then corrects only one subsequence. */
enum { SYNC_ROUNDS_MAX = 32 };

static __device__ uint32_t get_segment_begin_bit(const jpeg_task &task, uint32_t segment)
{
    return segment ? __ldg(task.segment_end_bits + segment - 1) : 0;
}

static __device__ uint32_t get_first_subsequence(const jpeg_task &task, uint32_t segment)
{
    return segment + get_segment_begin_bit(task, segment) / SUBSEQUENCE_BITS;
}

static __device__ uint32_t find_segment(const jpeg_task &task, uint32_t subsequence_index)
{
    uint32_t low = 0;
    for (uint32_t high = task.segment_count; high - low > 1;) {
        uint32_t middle = (low + high) / 2;
        bool is_before = get_first_subsequence(task, middle) <= subsequence_index;
        low = is_before ? middle : low;
        high = is_before ? high : middle;
    }
    return low;
}

static __device__ subsequence decode_subsequence(const jpeg_task &task,
                                                 const lookup_tables<0> &tables, uint32_t index,
                                                 uint32_t entry_state)
{
    const uint32_t segment = find_segment(task, index);
    const uint32_t segment_end_bit = get_segment_begin_bit(task, segment + 1);
    const uint32_t end_bit = min((index - segment + 1) * SUBSEQUENCE_BITS, segment_end_bit);
    uint32_t bit = entry_state / 8, mcu_block = entry_state % 8;
    uint32_t block_count = 0, first_invalid_block = UINT32_MAX;
    int32_t dc[SCAN_COMPONENTS_MAX] = {};
    auto count_block = [&](uint32_t block_end_bit, bool is_valid) {
        if (!is_valid || block_end_bit > segment_end_bit)
            first_invalid_block = min(first_invalid_block, block_count);
        block_count++;
        return block_end_bit < end_bit;
    };
    auto ignore_dc = [](uint32_t, int32_t) {};
    if (bit < end_bit)
        scan_blocks(task, tables, bit, mcu_block, dc, ignore_dc, count_block);
    return {entry_state,
            8 * bit + mcu_block,
            min(first_invalid_block, block_count),
            first_invalid_block != UINT32_MAX,
            {block_count, (uint32_t)dc[0], (uint32_t)dc[1], (uint32_t)dc[2]}};
}

/* Iterates one tile of subsequences toward its fixed point. Each round packs the stale ones into
 * the first warps. */
extern "C" __global__ void __launch_bounds__(SYNC_THREADS, 4)
    jpeg_synchronize(const jpeg_batch *batch)
{
    __shared__ lookup_tables<0> tables;
    __shared__ uint32_t entry_states[SYNC_THREADS], exit_states[SYNC_THREADS];
    __shared__ uint32_t stale_indexes[SYNC_THREADS], stale_cursor;
    uint32_t tile = 0;
    const jpeg_task &task = find_task(batch, GRID_SYNC, &tile);
    const uint32_t thread = threadIdx.x, first_owned = tile * SYNC_TILE_SUBSEQUENCES;
    const uint32_t first = tile ? first_owned - SYNC_OVERLAP : 0;
    const uint32_t count = min(first_owned + SYNC_TILE_SUBSEQUENCES, task.seek_point_count) - first;

    const uint32_t segment = find_segment(task, first + thread);
    const bool has_predecessor =
        thread > 0 && thread < count && first + thread != get_first_subsequence(task, segment);
    entry_states[thread] = 8 * max((first + thread - segment) * SUBSEQUENCE_BITS,
                                   get_segment_begin_bit(task, segment));
    stale_indexes[thread] = thread;
    tables.load(task);
    __syncthreads();

    for (uint32_t round = 0, stale_count = count; stale_count && round < SYNC_ROUNDS_MAX; round++) {
        if (thread < stale_count) {
            uint32_t i = stale_indexes[thread];
            subsequence decoded = decode_subsequence(task, tables, first + i, entry_states[i]);
            exit_states[i] = decoded.exit_state;
            if (first + i >= first_owned)
                task.subsequences[first + i] = decoded;
        }
        if (thread == 0)
            stale_cursor = 0;
        __syncthreads();
        bool is_stale = has_predecessor && entry_states[thread] != exit_states[thread - 1];
        if (is_stale) {
            entry_states[thread] = exit_states[thread - 1];
            stale_indexes[atomicAdd(&stale_cursor, 1U)] = thread;
        }
        stale_count = __syncthreads_count(is_stale);
    }
}

/* Returns `end` if none from `begin` on is stale. */
static __device__ uint32_t find_stale_subsequence(const jpeg_task &task, uint32_t begin,
                                                  uint32_t end)
{
    const subsequence *all = task.subsequences;
    for (uint32_t i = max(begin, 1U); i < end; i++)
        if (all[i].entry_state != all[i - 1].exit_state &&
            i != get_first_subsequence(task, find_segment(task, i)))
            return i;
    return end;
}

/* Completes what jpeg_synchronize has left: at the edges of tiles, and past its round limit. Each
 * thread has the subsequences from `begin` to `end`. Returns whether the fixed point is reached. */
static __device__ bool repair_subsequences(const jpeg_task &task, uint32_t begin, uint32_t end)
{
    __shared__ lookup_tables<0> tables;
    tables.load(task);
    for (uint32_t round = 0; round < SYNC_ROUNDS_MAX; round++) {
        uint32_t i = find_stale_subsequence(task, begin, end);
        uint32_t entry_state = i < end ? task.subsequences[i - 1].exit_state : 0;
        if (!__syncthreads_count(i < end))
            return true;
        if (i < end)
            task.subsequences[i] = decode_subsequence(task, tables, i, entry_state);
        __syncthreads();
    }
    return false;
}

static __device__ void compute_prefix_sums(subsequence *all, uint32_t begin, uint32_t end)
{
    enum { SUM_COUNT = 1 + SCAN_COMPONENTS_MAX };
    __shared__ uint4 thread_sums[SYNC_THREADS];
    uint32_t sums[SUM_COUNT] = {};
    for (uint32_t i = begin; i < end; i++)
        for (int k = 0; k < SUM_COUNT; k++)
            sums[k] += all[i].sums[k];
    thread_sums[threadIdx.x] = {sums[0], sums[1], sums[2], sums[3]};
    __syncthreads();
    uint32_t prefix[SUM_COUNT] = {};
    for (uint32_t thread = 0; begin < end && thread < threadIdx.x; thread++) {
        uint4 other = thread_sums[thread];
        prefix[0] += other.x;
        prefix[1] += other.y;
        prefix[2] += other.z;
        prefix[3] += other.w;
    }
    for (uint32_t i = begin; i < end; i++) {
        for (int k = 0; k < SUM_COUNT; k++) {
            uint32_t sum = all[i].sums[k];
            all[i].sums[k] = prefix[k];
            prefix[k] += sum;
        }
    }
    __syncthreads();
}

/* Returns false if the subsequence shows that its segment has too few valid blocks. Like libjpeg,
 * it ignores whatever follows a segment's last block. */
static __device__ bool write_seek_point(const jpeg_task &task, uint32_t index)
{
    const uint32_t segment = find_segment(task, index);
    const subsequence current = task.subsequences[index];
    const subsequence first = task.subsequences[get_first_subsequence(task, segment)];
    const uint32_t first_block = segment * task.blocks_per_segment;
    const uint32_t end_block = min(first_block + task.blocks_per_segment, task.block_count);
    const uint32_t block = first_block + current.sums[0] - first.sums[0];
    if (block >= end_block) {
        task.seek_points[index] = {get_segment_begin_bit(task, segment + 1), end_block, {}, 0};
        return true;
    }
    seek_point point = {current.entry_state / 8, block, {}, 0};
    bool is_valid = true;
    for (int c = 0; c < SCAN_COMPONENTS_MAX; c++) {
        int32_t dc = (int32_t)(current.sums[1 + c] - first.sums[1 + c]);
        point.dc[c] = (int16_t)dc;
        is_valid &= point.dc[c] == dc;
    }
    task.seek_points[index] = point;
    bool is_last = index + 1 == get_first_subsequence(task, segment + 1);
    if (current.has_invalid_block || is_last)
        is_valid &= block + current.valid_block_count >= end_block;
    return is_valid;
}

/* One thread block for each task. */
extern "C" __global__ void __launch_bounds__(SYNC_THREADS, 4)
    jpeg_build_index(const jpeg_batch *batch)
{
    const jpeg_task &task = *batch->tasks[blockIdx.x];
    if (!task.subsequences)
        return;
    const uint32_t count = task.seek_point_count;
    const uint32_t per_thread = (count + SYNC_THREADS - 1) / SYNC_THREADS;
    const uint32_t begin = min(threadIdx.x * per_thread, count);
    const uint32_t end = min(begin + per_thread, count);
    bool is_valid = repair_subsequences(task, begin, end);
    compute_prefix_sums(task.subsequences, begin, end);
    for (uint32_t i = threadIdx.x; is_valid && i < count; i += SYNC_THREADS)
        is_valid = write_seek_point(task, i);
    if (!is_valid)
        task.result->is_scan_invalid = true;
}
