/* What the host passes to the JPEG kernels. Every pointer is to device memory. */
#pragma once

#include "daemon/entropy/huffman.h"
#include "daemon/entropy/seek_point.h"

enum {
    JPEG_TASKS_MAX = 256,
    /* The kernels compare their position with the end of the data only after each block. A block
     * has at most 64 symbols of 31 bits, and the bit reader loads three words ahead. */
    JPEG_DATA_PADDING_BYTES = 272,

    HUFFMAN_TABLE_COUNT = 4, /* DC 0, DC 1, AC 0, AC 1 */
    FIRST_AC_TABLE = 2,
    LOOKUP_ENTRIES = 2048, /* of one table */

    SUBSEQUENCE_BITS = 1024,
    SYNC_THREADS = 256,
    SYNC_OVERLAP = 16, /* subsequences of the previous tile that a tile decodes to synchronize */
    SYNC_TILE_SUBSEQUENCES = SYNC_THREADS - SYNC_OVERLAP,
    LOCATE_THREADS = 256,
    IDCT_THREADS = 128,
    COLOR_THREADS = 256,
    COLOR_GROUP_PIXELS = 8, /* of one thread */
};

/* The result of decoding the blocks that start in one subsequence. A state is the position in bits
 * times 8, plus the index in its MCU of the block that starts there. */
struct subsequence {
    uint32_t entry_state, exit_state;
    uint32_t valid_block_count; /* before the first invalid block */
    uint32_t has_invalid_block;
    /* The block count, then each component's sum of DC differences. jpeg_build_index replaces them
     * with their exclusive prefix sums. */
    uint32_t sums[1 + SCAN_COMPONENTS_MAX];
};

struct block_location {
    uint32_t ac_bit;
    int32_t dc;
};

/* If any is set, the CPU must decode the image. Each has one kernel that sets it, and only later
 * kernels read it. */
struct jpeg_result {
    uint32_t is_scan_invalid; /* or it did not synchronize within the round limit */
    uint32_t is_index_invalid;
    uint32_t is_out_of_range; /* libjpeg's result would depend on its 16-bit arithmetic */
};

struct jpeg_task {
    /* The data from `first_bit`, a multiple of 32, to `end_bit`, and then the padding. */
    const uint32_t *words;
    uint32_t first_bit, end_bit;
    /* Restart markers divide the data into segments. */
    const uint32_t *segment_end_bits;
    uint32_t segment_count, blocks_per_segment;

    uint32_t block_count, blocks_per_mcu, mcu_column_count;
    uint32_t h_sampling, v_sampling;       /* of luma; chroma's are 1 */
    uint32_t dc_table_mask, ac_table_mask; /* bit c is the table of component c */

    /* With a cached index there are no subsequences. Otherwise each yields one seek point. */
    struct subsequence *subsequences;
    struct seek_point *seek_points;
    uint32_t seek_point_count;

    /* The MCUs that cover the crop. `locations` spans the scan from their first block to their
     * last, and `planes` holds their Y, Cb and Cr samples. */
    uint32_t crop_mcu_columns, crop_mcu_rows;
    uint32_t first_block, end_block;
    struct block_location *locations;
    uint8_t *planes;
    int32_t last_chroma_x, last_chroma_y; /* the last samples of `planes` inside the image */

    /* The crop in the coordinates of the luma plane, widened to whole groups of pixels. */
    uint32_t first_group, groups_per_row, first_row, row_count;
    uint8_t *rgb;

    uint16_t *lookup;
    struct jpeg_result *result;
    uint8_t quantizers[SCAN_COMPONENTS_MAX][64]; /* in zigzag order */
    struct huffman_spec huffman_specs[HUFFMAN_TABLE_COUNT];
};

/* The kernels in which an image has a number of thread blocks that depends on its size. */
enum jpeg_grid { GRID_SYNC, GRID_LOCATE, GRID_IDCT, GRID_COLOR, GRID_COUNT };

struct jpeg_batch {
    uint32_t task_count;
    uint32_t first_thread_blocks[GRID_COUNT][JPEG_TASKS_MAX + 1]; /* of each task, then the total */
    const struct jpeg_task *tasks[JPEG_TASKS_MAX];
};
