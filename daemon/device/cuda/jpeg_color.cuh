/* Upsamples a crop's chroma and converts it to RGB, with libjpeg's filters and rounding. */
#pragma once

#include "daemon/device/cuda/jpeg_blocks.cuh"

static __device__ __forceinline__ int32_t get_byte(uint2 bytes, int index)
{
    return (int32_t)((index < 4 ? bytes.x : bytes.y) >> index % 4 * 8 & 0xff);
}

/* Gives the chroma of one group of pixels in luma row `y`. Along a subsampled axis the nearer
 * sample has three times the weight of the farther one, and the image's edge is replicated. */
static __device__ __forceinline__ void upsample_chroma(const jpeg_task &task, const uint8_t *plane,
                                                       int32_t group, int32_t y,
                                                       int32_t (&chroma)[COLOR_GROUP_PIXELS])
{
    const bool is_tall = task.v_sampling == 2;
    const int32_t pitch = 8 * task.crop_mcu_columns, near_y = is_tall ? y / 2 : y;
    const int32_t far_y = is_tall ? min(max(near_y + 2 * (y & 1) - 1, 0), task.last_chroma_y) : y;
    const uint8_t *near_row = plane + near_y * pitch, *far_row = plane + far_y * pitch;
    if (task.h_sampling == 1) {
        uint2 near_samples = __ldg((const uint2 *)near_row + group);
        uint2 far_samples = __ldg((const uint2 *)far_row + group);
#pragma unroll
        for (int i = 0; i < COLOR_GROUP_PIXELS; i++)
            chroma[i] =
                (3 * get_byte(near_samples, i) + get_byte(far_samples, i) + 1 + (y & 1)) >> 2;
        return;
    }
    int32_t columns[COLOR_GROUP_PIXELS / 2 + 2];
#pragma unroll
    for (int i = 0; i < COLOR_GROUP_PIXELS / 2 + 2; i++) {
        int32_t x = min(max(group * COLOR_GROUP_PIXELS / 2 - 1 + i, 0), task.last_chroma_x);
        columns[i] = 3 * __ldg(near_row + x) + __ldg(far_row + x);
    }
#pragma unroll
    for (int i = 0; i < COLOR_GROUP_PIXELS; i++) {
        int32_t bias = is_tall ? 8 - i % 2 : 4 + 4 * (i % 2);
        chroma[i] = (3 * columns[i / 2 + 1] + columns[i / 2 + 2 * (i % 2)] + bias) >> 4;
    }
}

/* One thread for each group of pixels. */
extern "C" __global__ void __launch_bounds__(COLOR_THREADS)
    jpeg_convert_color(const jpeg_batch *batch)
{
    uint32_t tile = 0;
    const jpeg_task &task = find_task(batch, GRID_COLOR, &tile);
    const uint32_t index = tile * COLOR_THREADS + threadIdx.x;
    if (index >= task.groups_per_row * task.row_count)
        return;
    const uint32_t group = task.first_group + index % task.groups_per_row;
    const uint32_t y = task.first_row + index / task.groups_per_row;
    const uint2 luma =
        __ldg((const uint2 *)task.planes + y * task.crop_mcu_columns * task.h_sampling + group);
    int32_t cb[COLOR_GROUP_PIXELS], cr[COLOR_GROUP_PIXELS];
#pragma unroll
    for (int i = 0; i < COLOR_GROUP_PIXELS; i++)
        cb[i] = cr[i] = 128;
    if (task.blocks_per_mcu > 1) {
        const uint32_t plane_bytes = 64 * task.crop_mcu_columns * task.crop_mcu_rows;
        const uint8_t *cb_plane = task.planes + plane_bytes * task.h_sampling * task.v_sampling;
        upsample_chroma(task, cb_plane, group, y, cb);
        upsample_chroma(task, cb_plane + plane_bytes, group, y, cr);
    }

    uint32_t words[3 * COLOR_GROUP_PIXELS / 4] = {};
#pragma unroll
    for (int i = 0; i < COLOR_GROUP_PIXELS; i++) {
        const int32_t base = get_byte(luma, i) * 65536 + 32768;
        const int32_t blue = cb[i] - 128, red = cr[i] - 128;
        const int32_t scaled[3] = {base + 91881 * red, base - 22554 * blue - 46802 * red,
                                   base + 116130 * blue};
#pragma unroll
        for (int c = 0; c < 3; c++)
            words[(3 * i + c) / 4] |= clamp_sample(scaled[c] >> 16) << (3 * i + c) % 4 * 8;
    }
    uint2 *output = (uint2 *)task.rgb + 3 * index;
#pragma unroll
    for (int i = 0; i < 3; i++)
        output[i] = {words[2 * i], words[2 * i + 1]};
}
