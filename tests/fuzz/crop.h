/* For the targets that decode images. */
#pragma once

#include "daemon/decode/picture.h"
#include "tests/fuzz/fuzz.h"

enum { FUZZ_PIXELS_MAX = 1 << 18 };

/* From four bytes. */
static inline struct rect crop_choose(struct rect whole, const uint8_t *lots)
{
    struct rect crop = {.x = lots[0] * whole.width / 256, .y = lots[1] * whole.height / 256};
    crop.width = 1 + lots[2] * (whole.width - crop.x) / 256;
    crop.height = 1 + lots[3] * (whole.height - crop.y) / 256;
    return crop;
}

/* Decodes `crop` in the picture. If there is a `whole`, that must give the same pixels. */
static inline void crop_check(const struct picture *picture, const struct pixels *whole,
                              struct rect crop)
{
    static struct picture_scratch scratch;
    struct pixels got;
    br_status status = picture_decode(picture, crop, &scratch, &got);
    assert(!whole || !status);
    for (size_t y = 0; whole && y < (size_t)crop.height; y++)
        assert(!memcmp(got.data + y * got.stride,
                       whole->data + (crop.y + y) * whole->stride + 3 * (size_t)crop.x,
                       3 * (size_t)crop.width));
}
