/* The seek index of a baseline JPEG. The CPU decoder and the CUDA kernels both build and use it. */
#pragma once

#include <stdint.h>

enum { SCAN_COMPONENTS_MAX = 3 };

/* The decoder's state at the start of an 8x8 block. */
struct seek_point {
    uint32_t bit;                    /* in the scan's data, without stuffing and markers */
    uint32_t block;                  /* in the order of the scan */
    int16_t dc[SCAN_COMPONENTS_MAX]; /* the predictors */
    int16_t padding;
};
