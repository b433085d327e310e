/* A JPEG's Huffman codes as look-up tables. In the data each code is followed by the bits of a
 * value, and its symbol gives their number, the size. For an AC coefficient it also gives the run
 * of zeros before it. A `window` below holds the next bits of the data, from its top bit down. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { CODE_BITS_MAX = 16, SINGLE_BITS = 8, PAIR_BITS = 11 };

/* The index in a block, row by row, of each coefficient in the order of the data. */
#define ZIGZAG_ORDER                                                                               \
    0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4, 5, 12, 19, 26, 33, 40, 48, 41, 34, 27,    \
        20, 13, 6, 7, 14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,  \
        58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63

/* As in the file: how many codes there are of each length, and their symbols in order. */
struct huffman_spec {
    uint8_t counts[CODE_BITS_MAX + 1], symbols[256];
};

/* What one look-up decodes, one symbol or two, is packed into the 32 bits of a step. */
enum {
    ADVANCE_UNKNOWN = 64, /* the code is too long for this table, or is no code */
    ADVANCE_END = 128,    /* added if the last symbol ends the block */
};

static inline unsigned step_bits(uint32_t step)
{
    return step & 0xff;
}

/* How many coefficients it covers. */
static inline unsigned step_advance(uint32_t step)
{
    return step >> 8 & 0xff;
}

/* Of a single symbol these two are 0. */
static inline unsigned step_first_run(uint32_t step)
{
    return step >> 16 & 15;
}

static inline int step_first_value(uint32_t step)
{
    return (int32_t)step >> 24;
}

static inline unsigned step_last_size(uint32_t step)
{
    return step >> 20 & 15;
}

/* The lower half of the values of a size stands for negative numbers. */
static inline int step_last_value(uint32_t step, uint64_t window)
{
    unsigned all = (1U << step_last_size(step)) - 1;
    unsigned value = (unsigned)(window >> (-step & 63)) & all;
    return (int)(value - (value <= all / 2 ? all : 0));
}

struct huffman {
    uint32_t pairs[1 << PAIR_BITS]; /* AC only */
    uint32_t singles[1 << SINGLE_BITS];
    struct huffman_spec spec;
    uint32_t ends[CODE_BITS_MAX + 1];   /* of the codes up to each length, as 16-bit prefixes */
    int32_t offsets[CODE_BITS_MAX + 1]; /* from a code to the place of its symbol */
};

/* Sets `ends` and `offsets` from `spec`. False if that is no valid code. */
bool huffman_validate(struct huffman *huffman, bool ac);
/* Then sets `singles` and `pairs`. */
void huffman_build_tables(struct huffman *huffman, bool ac);

uint32_t huffman_search(const struct huffman *huffman, uint64_t window);

/* The step for one symbol, or 0 if the window starts with no code. */
static inline uint32_t huffman_single(const struct huffman *huffman, uint64_t window)
{
    uint32_t step = huffman->singles[window >> (64 - SINGLE_BITS)];
    return __builtin_expect(step_bits(step), 1) ? step : huffman_search(huffman, window);
}
