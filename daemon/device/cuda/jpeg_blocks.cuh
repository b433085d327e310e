/* From a JPEG's seek index to the samples of the blocks that cover a crop. One kernel finds where
 * each block starts. In the next, a thread decodes one block and applies the inverse DCT to it, so
 * that coefficients never leave the multiprocessor. */
#pragma once

#include "daemon/device/cuda/jpeg_index.cuh"

/* The end of the interval that starts at a seek point, or of the crop if that comes first. */
static __device__ uint32_t get_interval_end_block(const jpeg_task &task, uint32_t index)
{
    bool is_last = index + 1 == task.seek_point_count;
    return is_last ? task.end_block : min(task.seek_points[index + 1].block, task.end_block);
}

static __device__ bool intersects_crop(const jpeg_task &task, uint32_t index)
{
    uint32_t block = max(task.seek_points[index].block, task.first_block);
    uint32_t blocks_per_row = task.mcu_column_count * task.blocks_per_mcu;
    uint32_t offset = (block - task.first_block) % blocks_per_row; /* from the crop's left edge */
    if (offset >= task.crop_mcu_columns * task.blocks_per_mcu)
        block += blocks_per_row - offset;
    return block < get_interval_end_block(task, index);
}

/* Returns false if the data is not what the index was built from. */
static __device__ bool locate_interval(const jpeg_task &task, const lookup_tables<0> &tables,
                                       uint32_t index)
{
    const uint32_t end_block = get_interval_end_block(task, index), end_bit = task.end_bit;
    const uint32_t first_block = task.first_block;
    block_location *const locations = task.locations;
    const seek_point point = task.seek_points[index];
    uint32_t bit = point.bit, block = point.block, mcu_block = block % task.blocks_per_mcu;
    int32_t dc[SCAN_COMPONENTS_MAX] = {point.dc[0], point.dc[1], point.dc[2]};
    for (uint32_t segment = block / task.blocks_per_segment;; segment++) {
        if (segment >= task.segment_count || bit < task.first_bit || bit > end_bit)
            return false;
        const uint32_t stop_block = min(end_block, (segment + 1) * task.blocks_per_segment);
        auto store_location = [&](uint32_t ac_bit, int32_t value) {
            if (block >= first_block)
                *(uint2 *)&locations[block - first_block] = {ac_bit, (uint32_t)value};
        };
        auto count_block = [&](uint32_t block_end_bit, bool is_valid) {
            return is_valid && block_end_bit <= end_bit && ++block < stop_block;
        };
        scan_blocks(task, tables, bit, mcu_block, dc, store_location, count_block);
        if (block < stop_block || block == end_block)
            return block == end_block;
        bit = get_segment_begin_bit(task, segment + 1);
        dc[0] = dc[1] = dc[2] = 0;
    }
}

/* One thread for each seek point. Those whose interval touches the crop are packed into the first
 * warps. */
extern "C" __global__ void __launch_bounds__(LOCATE_THREADS, 4)
    jpeg_locate_blocks(const jpeg_batch *batch)
{
    __shared__ lookup_tables<0> tables;
    __shared__ uint32_t selected_indexes[LOCATE_THREADS], selected_count;
    uint32_t tile = 0;
    const jpeg_task &task = find_task(batch, GRID_LOCATE, &tile);
    if (task.result->is_scan_invalid)
        return;
    const uint32_t index = tile * LOCATE_THREADS + threadIdx.x;
    const bool is_selected = index < task.seek_point_count && intersects_crop(task, index);
    if (threadIdx.x == 0)
        selected_count = 0;
    if (!__syncthreads_count(is_selected))
        return;
    if (is_selected)
        selected_indexes[atomicAdd(&selected_count, 1U)] = index;
    tables.load(task);
    __syncthreads();
    if (threadIdx.x < selected_count &&
        !locate_interval(task, tables, selected_indexes[threadIdx.x]))
        task.result->is_index_invalid = true;
}

/* One thread's coefficients in zigzag order. The layout gives each thread of a warp its own bank
 * of shared memory, whichever coefficient it accesses. */
struct coefficient_block {
    short2 *pairs;

    __device__ short2 &get_pair(uint32_t index) const
    {
        return pairs[index * IDCT_THREADS];
    }

    __device__ void store(uint32_t index, int32_t value) const
    {
        ((int16_t *)&get_pair(index / 2))[index % 2] = (int16_t)value;
    }
};

/* Decodes and dequantizes a block. Returns false if its Euclidean norm is 2000 or more, twice that
 * of any block of 8-bit samples. Below that, no sum of two values between the passes of the inverse
 * DCT can exceed 16 times the norm, so libjpeg-turbo's 16-bit SIMD arithmetic does not overflow. */
static __device__ bool decode_coefficients(const jpeg_task &task,
                                           const lookup_tables<FIRST_AC_TABLE> &tables,
                                           uint32_t table, const uint8_t *quantizers,
                                           block_location location, coefficient_block block)
{
#pragma unroll
    for (uint32_t i = 0; i < 32; i++)
        block.get_pair(i) = {0, 0};
    bit_reader reader(task, location.ac_bit);
    int32_t value = (int16_t)location.dc * quantizers[0];
    int64_t energy = 0;
    for (uint32_t index = 0;;) {
        block.store(index, value);
        energy += (int64_t)value * value;
        if (index == 63)
            break;
        uint32_t window = reader.get_window(), entry = tables.find_entry(task, table, window);
        index += get_advance(entry);
        if (index > 63)
            break;
        reader.skip_symbol(entry);
        value = get_value(entry, window) * quantizers[index];
    }
    return energy < 2000 * 2000;
}

/* One pass of the Loeffler-Ligtenberg-Moschytz inverse DCT, with the 13-bit constants and the
 * rounding of libjpeg's JDCT_ISLOW. Adds `offset` to each output. */
template <int stride, int shift, int offset>
static __device__ __forceinline__ void apply_idct_pass(int32_t *v)
{
    const int32_t bias = (2 * offset + 1) << (shift - 1);
    const int32_t rotation = (v[2 * stride] + v[6 * stride]) * 4433;
    const int32_t low = rotation - v[6 * stride] * 15137, high = rotation + v[2 * stride] * 6270;
    const int32_t sum = (v[0] + v[4 * stride]) * 8192 + bias;
    const int32_t difference = (v[0] - v[4 * stride]) * 8192 + bias;
    const int32_t even[4] = {sum + high, difference + low, difference - low, sum - high};

    const int32_t x1 = v[stride], x3 = v[3 * stride], x5 = v[5 * stride], x7 = v[7 * stride];
    const int32_t common = (x1 + x3 + x5 + x7) * 9633;
    const int32_t p17 = (x1 + x7) * -7373, p35 = (x3 + x5) * -20995;
    const int32_t p37 = (x3 + x7) * -16069 + common, p15 = (x1 + x5) * -3196 + common;
    const int32_t odd[4] = {x1 * 12299 + p17 + p15, x3 * 25172 + p35 + p37, x5 * 16819 + p35 + p15,
                            x7 * 2446 + p17 + p37};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        v[i * stride] = (even[i] + odd[i]) >> shift;
        v[(7 - i) * stride] = (even[i] - odd[i]) >> shift;
    }
}

static __device__ __forceinline__ uint32_t clamp_sample(int32_t value)
{
    return (uint32_t)min(max(value, 0), 255);
}

/* Returns false if a sample is 512 or more from the center. libjpeg's portable code wraps there,
 * and its SIMD code saturates. */
static __device__ bool write_samples(coefficient_block block, uint8_t *output, uint32_t pitch)
{
    constexpr uint8_t natural_indexes[64] = {ZIGZAG_ORDER};
    int32_t values[64];
#pragma unroll
    for (int i = 0; i < 32; i++) {
        short2 pair = block.get_pair(i);
        values[natural_indexes[2 * i]] = pair.x;
        values[natural_indexes[2 * i + 1]] = pair.y;
    }
#pragma unroll
    for (int x = 0; x < 8; x++)
        apply_idct_pass<8, 11, 0>(values + x);
    int32_t all_bits = 0;
#pragma unroll
    for (int y = 0; y < 8; y++) {
        apply_idct_pass<1, 18, 512>(values + 8 * y);
        uint32_t words[2] = {};
#pragma unroll
        for (int x = 0; x < 8; x++) {
            all_bits |= values[8 * y + x];
            words[x / 4] |= clamp_sample(values[8 * y + x] - (512 - 128)) << x % 4 * 8;
        }
        *(uint2 *)(output + y * pitch) = {words[0], words[1]};
    }
    return (uint32_t)all_bits < 1024;
}

/* One thread for each block, in the order of the planes, so that a warp has similar blocks. */
extern "C" __global__ void __launch_bounds__(IDCT_THREADS)
    jpeg_decode_blocks(const jpeg_batch *batch)
{
    __shared__ lookup_tables<FIRST_AC_TABLE> tables;
    __shared__ short2 coefficients[32 * IDCT_THREADS];
    __shared__ uint8_t quantizers[SCAN_COMPONENTS_MAX][64];
    uint32_t tile = 0;
    const jpeg_task &task = find_task(batch, GRID_IDCT, &tile);
    if (task.result->is_scan_invalid || task.result->is_index_invalid)
        return;
    tables.load(task);
    for (uint32_t i = threadIdx.x; i < sizeof quantizers; i += IDCT_THREADS)
        quantizers[i / 64][i % 64] = task.quantizers[i / 64][i % 64];
    __syncthreads();

    const uint32_t index = tile * IDCT_THREADS + threadIdx.x;
    const uint32_t mcu_count = task.crop_mcu_columns * task.crop_mcu_rows;
    if (index >= mcu_count * task.blocks_per_mcu)
        return;
    const uint32_t luma_per_mcu = task.h_sampling * task.v_sampling;
    const uint32_t component =
        (index >= mcu_count * luma_per_mcu) + (index >= mcu_count * (luma_per_mcu + 1));
    const uint32_t first_mcu_block = component ? luma_per_mcu + component - 1 : 0;
    const uint32_t x_shift = component ? 0 : task.h_sampling - 1;
    const uint32_t y_shift = component ? 0 : task.v_sampling - 1;
    const uint32_t plane_block = mcu_count * first_mcu_block,
                   width = task.crop_mcu_columns << x_shift;
    const uint32_t x = (index - plane_block) % width, y = (index - plane_block) / width;
    const uint32_t mcu = (y >> y_shift) * task.mcu_column_count + (x >> x_shift);
    const uint32_t mcu_block = first_mcu_block + ((y & y_shift) << x_shift) + (x & x_shift);

    coefficient_block block = {coefficients + threadIdx.x};
    uint32_t table = FIRST_AC_TABLE + (task.ac_table_mask >> component & 1);
    uint8_t *output = task.planes + 64 * (plane_block + y * width) + 8 * x;
    if (!decode_coefficients(task, tables, table, quantizers[component],
                             task.locations[mcu * task.blocks_per_mcu + mcu_block], block) ||
        !write_samples(block, output, 8 * width))
        task.result->is_out_of_range = true;
}
