#include "daemon/device/cuda/transform.h"

#include <assert.h>
#include <string.h>

struct transform transform_of(const struct geometry *geometry, const struct image_format *format)
{
    struct transform transform = {.dtype = format->dtype,
                                  .shape = {.width = geometry->x.length,
                                            .height = geometry->y.length,
                                            .planar = format->layout == LAYOUT_NCHW}};
    memcpy(transform.shape.scale, format->scale, sizeof format->scale);
    memcpy(transform.shape.bias, format->bias, sizeof format->bias);
    return transform;
}

/* The widest filter has four taps for each pixel that an output covers. */
bool transform_fits(const struct geometry *geometry)
{
    return 4 * (int64_t)geometry->y.extent <= TILE_LINES * geometry->y.scaled;
}

size_t transform_table_bytes(const struct geometry *geometry)
{
    return taps_bytes(&geometry->x, geometry->interpolation) +
           taps_bytes(&geometry->y, geometry->interpolation);
}

static struct transform_taps taps_moved(struct taps taps, uintptr_t distance)
{
    return (struct transform_taps){(const int32_t *)((uintptr_t)taps.first + distance),
                                   (const int16_t *)((uintptr_t)taps.weights + distance),
                                   taps.count, taps.stride};
}

static bool bands_fit(const struct taps *down, int32_t rows)
{
    for (int32_t top = 0; top < down->outputs; top += rows) {
        int32_t last = MIN(top + rows, down->outputs) - 1;
        if (down->first[last] + down->count - down->first[top] > TILE_LINES)
            return false;
    }
    return true;
}

struct transform_task transform_task_make(const struct geometry *geometry, uint8_t *tables,
                                          CUdeviceptr uploaded)
{
    struct taps across = taps_build(&geometry->x, geometry->interpolation, tables);
    struct taps down = taps_build(&geometry->y, geometry->interpolation,
                                  tables + taps_bytes(&geometry->x, geometry->interpolation));
    assert(!geometry->y.flipped && down.count <= TILE_LINES);
    /* Black rows have no weights, so they may as well read what the row above reads. */
    int32_t *first = (int32_t *)down.first;
    for (int32_t y = 1; y < down.outputs; y++)
        first[y] = MAX(first[y], first[y - 1]);
    uintptr_t distance = uploaded - (uintptr_t)tables;
    struct transform_task task = {.across = taps_moved(across, distance),
                                  .down = taps_moved(down, distance),
                                  .band_rows = TILE_ROWS};
    while (!bands_fit(&down, task.band_rows))
        task.band_rows /= 2;
    return task;
}

void transform_task_set_source(struct transform_task *task, CUdeviceptr pixels, size_t stride,
                               struct rect stored, int orientation)
{
    struct pixel_walk walk = orientation_walk(orientation, stored, 3, (int64_t)stride);
    task->source =
        (const uint8_t *)(pixels + stored.y * stride + 3 * (size_t)stored.x + (size_t)walk.first);
    task->x_step = (int32_t)walk.x_step;
    task->y_step = (int32_t)walk.y_step;
}

CUresult transform_launch(const struct kernels *kernels, const struct transform *transform,
                          CUdeviceptr tasks, uint32_t count, CUstream stream)
{
    struct transform_shape shape = transform->shape, resized = shape;
    resized.planar |= transform->has_planes;
    CUresult result =
        cu.LaunchKernel(kernels->transform[transform->has_planes ? DTYPE_UINT8 : transform->dtype],
                        howmany(shape.width, TILE_COLUMNS), howmany(shape.height, TILE_ROWS), count,
                        TILE_THREADS, 1, 1, 0, stream, (void *[]){&tasks, &resized}, NULL);
    if (result || !transform->augments)
        return result;
    /* Whole warps, with four pixels or more for each thread. */
    int threads = MIN(32 * howmany(shape.width * shape.height, 4 * 32), AUGMENT_THREADS_MAX);
    return cu.LaunchKernel(kernels->augment[transform->dtype], count, 1, 1, threads, 1, 1, 0,
                           stream, (void *[]){&tasks, &shape}, NULL);
}
