/* Files for tests. Every function fails the test if it cannot do its job. */
#pragma once

#include "common/base.h"

#include <stdbool.h>

/* printf into memory that lasts as long as the test. */
char *text(const char *format, ...) PRINTF(1, 2);

/* The number in an environment variable that makes a test longer, or `usual`. */
long test_scale(const char *variable, long usual);

/* This test's own folder, made on first use and removed when its process exits. */
const char *scratch_dir(void);
void scratch_remove(void);

/* A path under the build tree or the GPU kit, such as "bin/batchringd". */
char *built_path(const char *relative);

/* A path under the folder of real images that BATCHRING_TEST_DATA names; else skips the test. */
char *data_path(const char *relative);

/* Makes the folders above `path` too. */
void file_write(const char *path, const void *bytes, size_t size);
/* Ends with a NUL that `size`, which may be NULL, leaves out. The caller frees it. */
void *file_read(const char *path, size_t *size);

struct jpeg_style {
    int width, height;
    unsigned seed;
    int h_sampling, v_sampling; /* of luma; 0 means 2 */
    int restart_interval;
    int orientation; /* 0 for no EXIF block */
    bool grey, progressive;
    int quality;         /* 0 means 90 */
    int noise_amplitude; /* 0 means 24 */
    bool has_optimized_tables, is_blank;
};

/* A rectangle whose edges are mostly at or next to the image's edge or a block's. */
struct rect draw_crop(unsigned *seed, int32_t width, int32_t height);

/* Smooth shapes with some noise, different for each seed. The caller frees it. */
uint8_t *jpeg_make(struct jpeg_style style, size_t *size);
void jpeg_write(const char *path, struct jpeg_style style);

/* A new folder `name` of small JPEGs of mixed sizes and codings. Sample i is classNN/IIIII.jpg and
 * has the label i * classes / count. */
char *dataset_make(const char *name, int count, int classes);

/* The daemon neither caches nor shares what it reads from a file that was written just now. */
void files_settle(void);
