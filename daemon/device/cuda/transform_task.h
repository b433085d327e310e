/* What the host passes to the transform and augment kernels. Every pointer is to device memory. */
#pragma once

#include "daemon/augment/effect.h"

#include <stdint.h>

enum {
    TILE_COLUMNS = 32, /* of the output, for one block */
    TILE_ROWS = 32,
    TILE_LINES = 128, /* rows of the input that a block can hold, once filtered across */
    TILE_THREADS = 192,
    AUGMENT_THREADS_MAX = 1024,
};

/* The same for every image of a launch. */
struct transform_shape {
    int32_t width, height;
    int32_t planar;
    float scale[3], bias[3];
};

/* As struct taps. */
struct transform_taps {
    const int32_t *first;
    const int16_t *weights;
    int32_t count, stride;
};

struct augment_task {
    /* The resized image as three 8-bit planes, and room for as much again. NULL if the recipe only
     * erases, and so the image is already in its slot. */
    uint8_t *planes;
    void *out;
    struct augmentation augmentation;
};

struct transform_task {
    /* Upright pixel (x, y) is three bytes at source + x * x_step + y * y_step. With no source the
     * task is skipped. */
    const uint8_t *source;
    int32_t x_step, y_step;
    struct transform_taps across, down; /* down.first never decreases */
    int32_t band_rows; /* divides TILE_ROWS; so many rows of output read at most TILE_LINES */
    void *out;
    const struct augment_task *augment; /* if the recipe augments */
};
