/* Augments a staging buffer's images and writes them into their slot.
 *
 * A block takes one image through all of its effects. So a barrier is enough between two effects,
 * and one launch serves images that have each drawn different ones. */
#pragma once

#include "daemon/augment/levels.h"
#include "daemon/device/cuda/transform.cuh"

struct sheet {
    uint8_t *planes, *spare;
    int width, height, pixels;
};

static __device__ colour colour_at(const sheet &image, int pixel)
{
    const uint8_t *in = image.planes + pixel;
    return {in[0], in[image.pixels], in[2 * image.pixels]};
}

static __device__ void colour_put(uint8_t *planes, int pixels, int pixel, colour c)
{
    planes[pixel] = (uint8_t)c.r;
    planes[pixels + pixel] = (uint8_t)c.g;
    planes[2 * pixels + pixel] = (uint8_t)c.b;
}

/* Contrast counts greys, as channel 0. */
static __device__ void survey_image(const sheet &image, bool greys, survey surveys[3])
{
    __shared__ uint32_t counts[3][LEVELS];
    for (int i = threadIdx.x; i < 3 * LEVELS; i += blockDim.x)
        counts[i / LEVELS][i % LEVELS] = 0;
    __syncthreads();
    for (int pixel = threadIdx.x; pixel < image.pixels; pixel += blockDim.x) {
        colour c = colour_at(image, pixel);
        atomicAdd(&counts[0][greys ? colour_grey(c) : c.r], 1U);
        if (!greys) {
            atomicAdd(&counts[1][c.g], 1U);
            atomicAdd(&counts[2][c.b], 1U);
        }
    }
    __syncthreads();
    if (threadIdx.x < 3 && greys) {
        uint64_t sum = 0;
        for (uint64_t level = 0; level < LEVELS; level++)
            sum += level * counts[0][level];
        surveys[threadIdx.x].mean_grey = survey_mean(sum, image.pixels);
    } else if (threadIdx.x < 3) {
        surveys[threadIdx.x] = survey_histogram(counts[threadIdx.x]);
    }
    __syncthreads();
}

static __device__ void map_levels(const sheet &image, effect_kind kind, float amount)
{
    __shared__ survey surveys[3];
    __shared__ uint8_t tables[3][LEVELS];
    bool surveyed = kind == EFFECT_CONTRAST || kind >= EFFECT_AUTOCONTRAST;
    if (surveyed)
        survey_image(image, kind == EFFECT_CONTRAST, surveys);
    for (int i = threadIdx.x; i < 3 * LEVELS; i += blockDim.x)
        tables[i / LEVELS][i % LEVELS] =
            (uint8_t)level_map(kind, amount, surveyed ? surveys[i / LEVELS] : survey{}, i % LEVELS);
    __syncthreads();
    for (int pixel = threadIdx.x; pixel < image.pixels; pixel += blockDim.x) {
        colour c = colour_at(image, pixel);
        colour_put(image.planes, image.pixels, pixel,
                   {tables[0][c.r], tables[1][c.g], tables[2][c.b]});
    }
}

static __device__ void recolour(const sheet &image, effect_kind kind, float amount)
{
    for (int pixel = threadIdx.x; pixel < image.pixels; pixel += blockDim.x) {
        colour c = colour_at(image, pixel);
        colour_put(image.planes, image.pixels, pixel,
                   kind == EFFECT_HUE ? colour_turn(c, (int)amount) : colour_saturate(c, amount));
    }
}

static __device__ void sharpen_to_spare(const sheet &image, float factor)
{
    for (int pixel = threadIdx.x; pixel < image.pixels; pixel += blockDim.x) {
        int x = pixel % image.width, y = pixel / image.width;
        const uint8_t *in = image.planes + pixel;
        colour c = colour_at(image, pixel);
        if (x > 0 && x < image.width - 1 && y > 0 && y < image.height - 1)
            c = {level_sharpen(in, image.width, factor),
                 level_sharpen(in + image.pixels, image.width, factor),
                 level_sharpen(in + 2 * image.pixels, image.width, factor)};
        colour_put(image.spare, image.pixels, pixel, c);
    }
}

template <bool cubic>
static __device__ int warp_channel(const sheet &image, int channel, warp_source column,
                                   warp_source row)
{
    const int first = cubic ? 0 : 1, end = cubic ? 4 : 3;
    uint32_t rows[4] = {};
#pragma unroll
    for (int k = first; k < end; k++) {
        const uint8_t *in = image.planes + channel * image.pixels +
                            level_clamp(row.first - 1 + k, image.height - 1) * image.width;
#pragma unroll
        for (int i = first; i < end; i++)
            rows[k] |= (uint32_t)in[level_clamp(column.first - 1 + i, image.width - 1)] << 8 * i;
    }
    return level_warp(rows, column.fraction, row.fraction, cubic);
}

template <bool cubic> static __device__ void warp_to_spare(const sheet &image, const effect warp)
{
    for (int pixel = threadIdx.x; pixel < image.pixels; pixel += blockDim.x) {
        int x = pixel % image.width, y = pixel / image.width;
        warp_source column = warp_locate(warp.from_x, x, y, image.width);
        warp_source row = warp_locate(warp.from_y, x, y, image.height);
        colour c = {};
        if (column.inside && row.inside)
            c = {warp_channel<cubic>(image, 0, column, row),
                 warp_channel<cubic>(image, 1, column, row),
                 warp_channel<cubic>(image, 2, column, row)};
        colour_put(image.spare, image.pixels, pixel, c);
    }
}

static __device__ void apply_effect(sheet &image, const effect &one)
{
    if (one.kind <= EFFECT_EQUALIZE)
        map_levels(image, one.kind, one.amount);
    else if (one.kind <= EFFECT_HUE)
        recolour(image, one.kind, one.amount);
    else if (one.kind == EFFECT_SHARPNESS)
        sharpen_to_spare(image, one.amount);
    else if (one.kind == EFFECT_BICUBIC_WARP)
        warp_to_spare<true>(image, one);
    else
        warp_to_spare<false>(image, one);
    if (one.kind >= EFFECT_SHARPNESS)
        image = {image.spare, image.planes, image.width, image.height, image.pixels};
    __syncthreads();
}

template <class Value>
static __device__ void put_values(void *out, const transform_shape &shape, int pixel, Value r,
                                  Value g, Value b)
{
    int step = shape.planar ? shape.width * shape.height : 1;
    Value *values = (Value *)out + (shape.planar ? pixel : 3 * pixel);
    values[0] = r;
    values[step] = g;
    values[2 * step] = b;
}

template <class Value, Value convert(uint8_t, float, float)>
static __device__ void augment(const transform_task *tasks, const transform_shape &shape)
{
    if (!tasks[blockIdx.x].source)
        return;
    const augment_task *task = tasks[blockIdx.x].augment;
    const augmentation *drawn = &task->augmentation;
    void *out = task->out;
    int pixels = shape.width * shape.height;
    if (task->planes) {
        sheet image = {task->planes, task->planes + 3 * pixels, shape.width, shape.height, pixels};
        for (int i = 0; i < drawn->count; i++)
            apply_effect(image, drawn->effects[i]);
        for (int pixel = threadIdx.x; pixel < pixels; pixel += blockDim.x) {
            colour c = colour_at(image, pixel);
            put_values(out, shape, pixel, convert(c.r, shape.scale[0], shape.bias[0]),
                       convert(c.g, shape.scale[1], shape.bias[1]),
                       convert(c.b, shape.scale[2], shape.bias[2]));
        }
        __syncthreads();
    }
    int corner = drawn->erased_y * shape.width + drawn->erased_x;
    int across = drawn->erased_width, erased = across * drawn->erased_height;
    for (int i = threadIdx.x; i < erased; i += blockDim.x)
        put_values<Value>(out, shape, corner + i / across * shape.width + i % across, 0, 0, 0);
}

#define AUGMENT_KERNEL(dtype, Value)                                                               \
    extern "C" __global__ void __launch_bounds__(AUGMENT_THREADS_MAX)                              \
        augment_##dtype(const transform_task *tasks, transform_shape shape)                        \
    {                                                                                              \
        augment<Value, to_##dtype>(tasks, shape);                                                  \
    }

AUGMENT_KERNEL(float32, float)
AUGMENT_KERNEL(float16, uint16_t)
AUGMENT_KERNEL(bfloat16, uint16_t)
AUGMENT_KERNEL(uint8, uint8_t)
