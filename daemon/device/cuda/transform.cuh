/* Turns, crops, resizes, flips, normalises and lays out a staging buffer's images in one launch.
 *
 * A block makes one tile of one image. It filters the input's rows across into shared memory, in
 * the order of the output's values, so that filtering down is the same for both layouts: a thread
 * takes four neighbouring values from one word of each line, and stores them as one vector. */
#pragma once

#include "daemon/device/cuda/transform_task.h"
#include "daemon/transform/pixel.h"

enum {
    LINE_WORDS = 3 * TILE_COLUMNS / 4,
    LINES_AT_ONCE = 4, /* for one thread, which so has 12 loads in flight for each weight */
};

template <bool planar>
static __device__ void filter_across(const transform_task &task, const transform_shape &shape,
                                     int first_line, int line_count, uint8_t *lines)
{
    int column = threadIdx.x % TILE_COLUMNS;
    int x = min((int)blockIdx.x * TILE_COLUMNS + column, shape.width - 1);
    const int16_t *weights = task.across.weights + x * task.across.stride;
    int start = __ldg(task.across.first + x) * task.x_step + first_line * task.y_step;
    const int channel_step = planar ? TILE_COLUMNS : 1;
    lines += planar ? column : 3 * column;

    for (int line = threadIdx.x / TILE_COLUMNS * LINES_AT_ONCE; line < line_count;
         line += TILE_THREADS / TILE_COLUMNS * LINES_AT_ONCE) {
        const uint8_t *pixels[LINES_AT_ONCE];
        int sums[LINES_AT_ONCE][3] = {};
#pragma unroll
        for (int i = 0; i < LINES_AT_ONCE; i++)
            pixels[i] = task.source + (start + min(line + i, line_count - 1) * task.y_step);
        const int16_t *next = weights;
        int left = task.across.count;
#pragma unroll 1
        do {
            int weight = __ldg(next++);
#pragma unroll
            for (int i = 0; i < LINES_AT_ONCE; i++) {
#pragma unroll
                for (int channel = 0; channel < 3; channel++)
                    sums[i][channel] += weight * __ldg(pixels[i] + channel);
                pixels[i] += task.x_step;
            }
        } while (--left);
#pragma unroll
        for (int i = 0; i < LINES_AT_ONCE; i++)
#pragma unroll
            for (int channel = 0; channel < 3; channel++)
                lines[(line + i) * LINE_WORDS * 4 + channel * channel_step] =
                    pixel_round(sums[i][channel]);
    }
}

template <class Value> struct alignas(4 * sizeof(Value)) quad {
    Value values[4];
};

/* Near the right edge fewer than four values are left, and an odd width misaligns rows. */
template <class Value> static __device__ void store(Value *out, const quad<Value> &four, int left)
{
    if (left >= 4 && (uintptr_t)out % sizeof four == 0) {
        *(quad<Value> *)out = four;
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (i < left)
            out[i] = four.values[i];
}

/* Indexing would move the array out of registers. */
static __device__ float of_channel(const float (&values)[3], int channel)
{
    return channel == 0 ? values[0] : channel == 1 ? values[1] : values[2];
}

template <bool planar, class Value, Value convert(uint8_t, float, float)>
static __device__ void filter_down(const transform_task &task, const transform_shape &shape,
                                   int top, int bottom, int first_line, const uchar4 *lines)
{
    int word = threadIdx.x % LINE_WORDS, left_edge = blockIdx.x * TILE_COLUMNS;
    int plane = planar ? 4 * word / TILE_COLUMNS : 0;
    int row_values = planar ? shape.width : 3 * shape.width;
    int at = planar ? left_edge + 4 * word % TILE_COLUMNS : 3 * left_edge + 4 * word;
    Value *out = (Value *)task.out + plane * shape.height * shape.width + at;
    float scale[4], bias[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int channel = planar ? plane : (word + i) % 3;
        scale[i] = of_channel(shape.scale, channel);
        bias[i] = of_channel(shape.bias, channel);
    }

    for (int y = top + threadIdx.x / LINE_WORDS; y < bottom && at < row_values;
         y += TILE_THREADS / LINE_WORDS) {
        const uchar4 *in = lines + (__ldg(task.down.first + y) - first_line) * LINE_WORDS + word;
        const int16_t *weights = task.down.weights + y * task.down.stride;
        int sums[4] = {};
        const uchar4 *end = in + task.down.count * LINE_WORDS;
#pragma unroll 1
        do {
            int weight = __ldg(weights++);
            uchar4 levels = *in;
            sums[0] += weight * levels.x;
            sums[1] += weight * levels.y;
            sums[2] += weight * levels.z;
            sums[3] += weight * levels.w;
        } while ((in += LINE_WORDS) != end);
        quad<Value> four;
#pragma unroll
        for (int i = 0; i < 4; i++)
            four.values[i] = convert(pixel_round(sums[i]), scale[i], bias[i]);
        store(out + y * row_values, four, row_values - at);
    }
}

template <bool planar, class Value, Value convert(uint8_t, float, float)>
static __device__ void transform(const transform_task task, const transform_shape &shape,
                                 uchar4 *lines)
{
    if (!task.source)
        return;
    int end = min((int)(blockIdx.y + 1) * TILE_ROWS, shape.height);
    for (int top = blockIdx.y * TILE_ROWS; top < end; top += task.band_rows) {
        int bottom = min(top + task.band_rows, end);
        int first_line = __ldg(task.down.first + top);
        int line_count = __ldg(task.down.first + bottom - 1) + task.down.count - first_line;
        filter_across<planar>(task, shape, first_line, line_count, (uint8_t *)lines);
        __syncthreads();
        filter_down<planar, Value, convert>(task, shape, top, bottom, first_line, lines);
        if (bottom < end)
            __syncthreads();
    }
}

static __device__ float to_float32(uint8_t level, float scale, float bias)
{
    return pixel_normalise(level, scale, bias);
}

static __device__ uint16_t to_float16(uint8_t level, float scale, float bias)
{
    return pixel_float16(pixel_normalise(level, scale, bias));
}

static __device__ uint16_t to_bfloat16(uint8_t level, float scale, float bias)
{
    return pixel_bfloat16(pixel_normalise(level, scale, bias));
}

static __device__ uint8_t to_uint8(uint8_t level, float, float)
{
    return level;
}

#define TRANSFORM_KERNEL(dtype, Value)                                                             \
    extern "C" __global__ void __launch_bounds__(TILE_THREADS, 5)                                  \
        transform_##dtype(const transform_task *tasks, transform_shape shape)                      \
    {                                                                                              \
        __shared__ uchar4 lines[TILE_LINES * LINE_WORDS];                                          \
        if (shape.planar)                                                                          \
            transform<true, Value, to_##dtype>(tasks[blockIdx.z], shape, lines);                   \
        else                                                                                       \
            transform<false, Value, to_##dtype>(tasks[blockIdx.z], shape, lines);                  \
    }

TRANSFORM_KERNEL(float32, float)
TRANSFORM_KERNEL(float16, uint16_t)
TRANSFORM_KERNEL(bfloat16, uint16_t)
TRANSFORM_KERNEL(uint8, uint8_t)
