/* Reads the entropy-coded data of a baseline JPEG in any order of MCUs, the groups of 8x8 blocks
 * that tile the image. It accepts only what libjpeg decodes without a warning, and finds the same
 * coefficients; whatever it refuses is left to libjpeg. */
#pragma once

#include "daemon/entropy/huffman.h"
#include "daemon/entropy/seek_point.h"
#include "daemon/transform/geometry.h"

#include <string.h>

enum { SCAN_BLOCKS_MAX = 10, SCAN_TABLES = 2 };
enum { SCAN_HEADER_MAX_BYTES = 2048 };
#define SCAN_MAX_BYTES (256 * MIB) /* so that a bit's place fits in 32 bits */

/* The points are in the order of the scan, and the first is at its start. */
struct seek_index {
    uint32_t point_count;
    struct seek_point points[];
};

/* Returns the last point at or before `block`. */
const struct seek_point *seek_index_find_point(const struct seek_index *index, uint32_t block);

/* Zeroed, it is at the start. */
struct scan_cursor {
    uint32_t mcu;
    uint32_t mcu_block; /* 0, except directly after a seek point */
    uint32_t bit;
    int16_t dc[SCAN_COMPONENTS_MAX];
};

struct scan_component {
    uint8_t across, down; /* its blocks in an MCU */
    uint8_t dc_table, ac_table;
    uint8_t quantisers[64]; /* row by row */
};

struct scan_block {
    const struct huffman *dc, *ac;
    uint32_t component;
};

struct scan {
    /* From the header. Tables that no component uses are empty. */
    int32_t width, height;
    uint32_t component_count, restart_interval;
    struct scan_component components[SCAN_COMPONENTS_MAX];
    struct huffman dc[SCAN_TABLES], ac[SCAN_TABLES];

    /* From scan_lay_out. */
    int32_t mcu_width, mcu_height;
    uint32_t columns, mcu_count, block_count;
    struct scan_block blocks[SCAN_BLOCKS_MAX];
    uint32_t segment_mcus; /* restart markers part the data into segments */

    /* The bytes that follow the header. 64 more must be readable. */
    const uint8_t *input;
    size_t input_size;

    /* From scan_load. */
    const uint8_t *data; /* without stuffing and markers */
    const uint32_t *segment_end_bits;
    uint32_t segment_count;
};

/* The place in a block of each coefficient, in the order of the data. */
extern const uint8_t scan_zigzag[64];

bool scan_lay_out(struct scan *scan);

/* For the functions below that read codes. */
void scan_build_tables(struct scan *scan);

/* Removes the stuffing and markers from `input`, and may stop once it has `min_bytes` of data.
 * Uses the scan_memory_bytes bytes that follow `scan` in memory. */
size_t scan_memory_bytes(size_t input_size, bool has_restarts);
void scan_load(struct scan *scan, size_t min_bytes);

/* The columns and rows of MCUs from which a decoder makes the pixels of `stored` exactly as it
 * would from the whole image. */
struct rect scan_cover(const struct scan *scan, struct rect stored);
enum { SCAN_COVER_MARGIN = 40 }; /* the most pixels by which it passes `stored` on any side */

/* The pixels that those MCUs hold. */
struct rect scan_pixels(const struct scan *scan, struct rect cover);

/* Writes all that comes before the data of a JPEG with the scan's tables and the size of `part`.
 * Returns the end. */
uint8_t *scan_put_header(const struct scan *scan, struct rect part, uint8_t *out);

/* These three are false if they meet damage, and the cursor is then of no use. */

/* Moves forwards to `mcu`, checking every code on the way. */
bool scan_skim(const struct scan *scan, struct scan_cursor *cursor, uint32_t mcu);

/* The same, but from the last restart marker before it, or the last seek point if there is an
 * `index`. */
bool scan_seek(const struct scan *scan, const struct seek_index *index, struct scan_cursor *cursor,
               uint32_t mcu);

/* Decodes the next MCU into zeroed blocks. */
bool scan_decode(const struct scan *scan, struct scan_cursor *cursor, int16_t (*const *blocks)[64]);
