/* Decodes images on the CPU, to what Pillow's convert("RGB") gives. */
#pragma once

#include "daemon/buffer.h"
#include "daemon/transform/geometry.h"

#define PICTURE_MAX_PIXELS INT64_C(200000000)

struct codec;
struct seek_index;

/* An image file in memory, and what its header says. */
struct picture {
    const struct codec *codec;
    const uint8_t *bytes; /* followed by BUFFER_SLACK_BYTES readable ones */
    size_t size;
    int32_t width, height; /* as stored */
    int32_t channels;
    int orientation; /* EXIF's, 1 to 8 */
    struct {
        bool plain;                     /* 8-bit, Huffman-coded, grey or YCbCr */
        bool single_scan;               /* and so not progressive */
        const struct seek_index *index; /* of these bytes, or NULL; makes decoding faster */
    } jpeg;                             /* all false for other formats */
};

static inline struct rect picture_upright(const struct picture *picture)
{
    return orientation_transposes(picture->orientation)
               ? (struct rect){0, 0, picture->height, picture->width}
               : (struct rect){0, 0, picture->width, picture->height};
}

/* Rows of packed RGB. BUFFER_SLACK_BYTES can be read past the last. */
struct pixels {
    const uint8_t *data;
    size_t stride;
    int32_t width, height;
};

/* Copies the rows to `out` with no gaps between them. */
void pixels_pack_rows(const struct pixels *pixels, uint8_t *out);

/* One thread's scratch space. Zeroed, it is ready. */
struct picture_scratch {
    struct buffer stored, upright;
};

/* Recognises the format by content and reads the header. Without `exif` the orientation is 1, but
 * for TIFF, which Pillow always turns. */
br_status picture_probe(const uint8_t *bytes, size_t size, bool exif, struct picture *picture);

/* For 8-bit pixels with no header: rows of 1 (grey), 3 (RGB) or 4 (RGBA) channels. */
void picture_from_raw(const uint8_t *bytes, int32_t width, int32_t height, int32_t channels,
                      struct picture *picture);

/* Decodes a rectangle of the upright picture. Damage that it reaches is BR_BAD_SAMPLE. The pixels
 * are valid until the scratch space or the picture's bytes are used again. */
br_status picture_decode(const struct picture *picture, struct rect upright,
                         struct picture_scratch *scratch, struct pixels *pixels);
