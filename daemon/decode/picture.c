#include "daemon/decode/codec.h"

#include <string.h>

static const struct codec *const codecs[] = {&jpeg_codec, &png_codec, &webp_codec, &tiff_codec,
                                             &bmp_codec,  &pnm_codec, &gif_codec};

br_status picture_probe(const uint8_t *bytes, size_t size, bool exif, struct picture *picture)
{
    *picture = (struct picture){.bytes = bytes, .size = size, .orientation = 1};
    for (size_t i = 0; i < COUNT_OF(codecs) && !picture->codec; i++)
        if (codecs[i]->recognise(bytes, size))
            picture->codec = codecs[i];
    if (!picture->codec)
        return fail(BR_BAD_SAMPLE, size ? "not an image in a known format" : "the file is empty");
    br_status status = picture->codec->probe(picture, exif);
    if (!status && (picture->width < 1 || picture->height < 1))
        return fail(BR_BAD_SAMPLE, "the image has no pixels");
    if (!status && (int64_t)picture->width * picture->height > PICTURE_MAX_PIXELS)
        return fail(BR_BAD_SAMPLE, "the image has %d x %d pixels, past the limit of %d million",
                    picture->width, picture->height, (int)(PICTURE_MAX_PIXELS / 1000000));
    return status;
}

/* A quarter turn reads a column for each row, so it goes in strips whose rows stay in the cache. */
enum { STRIP_PIXELS = 128, ROWS_AHEAD = 16 };

/* Asks for what a later row of the strip will write, and for a share of what it will read. The CPU
 * cannot foresee either. */
static inline __attribute__((always_inline)) void
prefetch_strip(const uint8_t *from, int64_t x_step, uint8_t *to, int64_t width, int64_t y)
{
    for (int64_t x = y % ROWS_AHEAD; x < width; x += ROWS_AHEAD)
        __builtin_prefetch(from + x * x_step);
    for (int64_t at = 0; at < 3 * width + 63; at += 64)
        __builtin_prefetch(to + at, 1);
}

static br_status walk_pixels(const uint8_t *in, struct pixel_walk walk, bool grey, struct rect size,
                             struct buffer *scratch, struct pixels *pixels)
{
    size_t stride = 3 * (size_t)size.width + 1; /* a pixel is copied as four bytes */
    uint8_t *out = buffer_reset(scratch, stride * size.height);
    if (!out)
        return BR_LIMIT;
    *pixels = (struct pixels){out, stride, size.width, size.height};
    for (int64_t left = 0; left < size.width; left += STRIP_PIXELS) {
        int64_t width = MIN(size.width - left, STRIP_PIXELS);
        for (int64_t y = 0; y < size.height; y++) {
            const uint8_t *from = in + (walk.first + left * walk.x_step + y * walk.y_step);
            uint8_t *to = out + y * stride + 3 * left;
            if (y + 2 * ROWS_AHEAD < size.height)
                prefetch_strip(from + 2 * ROWS_AHEAD * walk.y_step, walk.x_step,
                               to + ROWS_AHEAD * stride, width, y);
            if (grey) {
                for (int64_t x = 0; x < width; x++)
                    memset(to + 3 * x, from[x * walk.x_step], 4);
                continue;
            }
#pragma GCC unroll 8
            for (int64_t x = 0; x < width; x++)
                memcpy(to + 3 * x, from + x * walk.x_step, 4);
        }
    }
    return BR_OK;
}

static br_status decode_raw(const struct picture *picture, struct rect stored,
                            struct buffer *scratch, struct pixels *pixels)
{
    int64_t channels = picture->channels, stride = picture->width * channels;
    struct pixel_walk walk = {stored.y * stride + stored.x * channels, channels, stride};
    if (channels != 3)
        return walk_pixels(picture->bytes, walk, channels < 3, stored, scratch, pixels);
    *pixels =
        (struct pixels){picture->bytes + walk.first, (size_t)stride, stored.width, stored.height};
    return BR_OK;
}

void picture_from_raw(const uint8_t *bytes, int32_t width, int32_t height, int32_t channels,
                      struct picture *picture)
{
    static const struct codec raw = {.decode = decode_raw};
    *picture = (struct picture){.codec = &raw,
                                .bytes = bytes,
                                .size = (size_t)width * height * channels,
                                .width = width,
                                .height = height,
                                .channels = channels,
                                .orientation = 1};
}

br_status picture_decode(const struct picture *picture, struct rect upright,
                         struct picture_scratch *scratch, struct pixels *pixels)
{
    int orientation = picture->orientation;
    struct rect stored =
        orientation_stored_rect(orientation, picture->width, picture->height, upright);
    br_status status = picture->codec->decode(picture, stored, &scratch->stored, pixels);
    if (status || orientation == 1)
        return status;
    struct pixel_walk walk = orientation_walk(orientation, stored, 3, (int64_t)pixels->stride);
    return walk_pixels(pixels->data, walk, false, upright, &scratch->upright, pixels);
}

void pixels_pack_rows(const struct pixels *pixels, uint8_t *out)
{
    size_t row_bytes = 3 * (size_t)pixels->width;
    for (size_t y = 0; y < (size_t)pixels->height; y++)
        memcpy(out + y * row_bytes, pixels->data + y * pixels->stride, row_bytes);
}
