/* The input is an image in any format but JPEG, which seek_index_fuzz.c has, and its last four
 * bytes also choose a crop. If the whole of it decodes, the crop must be that part of the whole. */
#include "daemon/decode/picture.h"
#include "tests/fuzz/crop.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct picture_scratch scratch;
    struct buffer file = fuzz_buffer(data, size);
    struct picture picture;
    struct pixels whole;
    if (size >= 4 && data[0] != 0xff && !picture_probe(file.data, size, true, &picture) &&
        picture.width * picture.height <= FUZZ_PIXELS_MAX) {
        struct rect upright = picture_upright(&picture),
                    crop = crop_choose(upright, data + size - 4);
        bool sound = !picture_decode(&picture, upright, &scratch, &whole);
        crop_check(&picture, sound ? &whole : NULL, crop);
    }
    buffer_finish(&file);
    return 0;
}
