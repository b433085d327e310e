/* The one table of options, behind the C API, the command line, Python and the config file. */
#pragma once

#include "common/status.h"
#include "common/steps.h"

enum mode { MODE_TRAIN, MODE_EVAL };
enum crop { CROP_RANDOM, CROP_CENTER, CROP_NONE, CROP_PADDED };
enum interpolation { INTERPOLATION_BILINEAR, INTERPOLATION_BICUBIC };
enum dtype { DTYPE_FLOAT32, DTYPE_FLOAT16, DTYPE_BFLOAT16, DTYPE_UINT8 };
enum image_layout { LAYOUT_NCHW, LAYOUT_NHWC };
enum on_error { ON_ERROR_REPLACE, ON_ERROR_FAIL, ON_ERROR_BLANK, ON_ERROR_REPORT };
enum augment { AUGMENT_NONE, AUGMENT_TRIVIAL_WIDE, AUGMENT_RAND };
enum token_dtype { TOKEN_DTYPE_INT64, TOKEN_DTYPE_INT32 };
enum token_bits { TOKEN_BITS_AUTO, TOKEN_BITS_16, TOKEN_BITS_32 };
enum cache { CACHE_AUTO, CACHE_NONE, CACHE_INDEX, CACHE_PIXELS };
enum jpeg_decoder { JPEG_DECODER_AUTO, JPEG_DECODER_CPU, JPEG_DECODER_CUDA };

enum option_scope {
    SCOPE_DATASET = 1, /* decides the listing and how a sample is read */
    SCOPE_RECIPE = 2,  /* decides what a batch contains */
    SCOPE_SPEED = 4,   /* belongs to the feed, but changes no byte */
    SCOPE_START = 8,   /* where one subscription starts */
    SCOPE_TRAINER = 16 /* acted on by the client library */
};

enum { HOLD_MAX = 16 };

/* Whole numbers are uint64_t, choices and booleans unsigned, so that the table can reach them. */
struct options {
    uint64_t given; /* a bit for each row of the table */

    char *classes, *indices, *labels, *path_column, *label_column, *members; /* or NULL */
    char *root, *image_member;                                               /* or NULL */
    uint64_t member_bytes, seq_len;
    unsigned images, token_dtype, token_bits;

    unsigned mode, shuffle, last_batch, on_error, exif;
    uint64_t batch_size, seed, rank, world_size;
    unsigned crop, interpolation, dtype, layout;
    uint64_t size[2]; /* height, width */
    uint64_t resize, padding;
    double scale[2], ratio[2], flip, mean[3], std[3];
    unsigned augment;
    uint64_t rand_ops, rand_magnitude;
    double jitter[4]; /* brightness, contrast, saturation, hue */
    double jitter_probability, grayscale, erase;

    unsigned cache, jpeg_decoder;
    uint64_t epoch, position;

    char *device, *socket; /* or NULL */
    double timeout;
    uint64_t hold;
};

enum option_type { OPTION_TEXT, OPTION_CHOICE, OPTION_WHOLE, OPTION_REAL };

struct option_row {
    const char *name;
    enum option_scope scope;
    enum option_type type;
    size_t offset;
    const char *initial; /* NULL if there is none, or if it follows from other options */
    unsigned count;      /* of numbers */
    bool spread;         /* one number may stand for all */
    double least, most;
    const char *choices; /* "a|b", in the enum's order */
};

extern const struct option_row option_table[];
extern const size_t option_count;
const struct option_row *option_find(const char *name);

void options_init(struct options *options);
void options_finish(struct options *options);

/* A later value replaces an earlier one. */
br_status options_set(struct options *options, const char *name, const char *value);
br_status options_parse(struct options *options, const char *name_equals_value);
bool options_given(const struct options *options, const char *name);

/* Fills in the defaults that follow from other options, checks the options against each other, and
 * clears those that have no effect, so that options that mean the same hash the same. */
br_status options_settle(struct options *options);

uint64_t options_hash(const struct options *options, unsigned scopes);
