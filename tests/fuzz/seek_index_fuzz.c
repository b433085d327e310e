/* The input is a JPEG, and its last four bytes also choose a crop. If libjpeg can decode the whole
 * of it, every faster way to the crop must give the same pixels. */
#include "daemon/cache/seek_index.h"
#include "daemon/decode/jpeg.h"
#include "tests/fuzz/crop.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct buffer file, whole_memory;
    static struct picture_scratch scratch;
    struct picture picture;
    if (size < 4 || memcmp(data, "\xff\xd8", 2) != 0 ||
        picture_probe(memcpy(buffer_reset(&file, size), data, size), size, false, &picture) ||
        picture.width * picture.height > FUZZ_PIXELS_MAX)
        return 0;
    struct rect crop = crop_choose(picture_upright(&picture), data + size - 4);

    struct pixels pixels, *whole = &pixels;
    if (jpeg_decode_plainly(&picture, picture_upright(&picture), &whole_memory, whole))
        whole = NULL;
    crop_check(&picture, whole, crop);

    struct seek_index *index = seek_index_build(&picture, &scratch.stored);
    if (!index)
        return 0;
    assert(whole && seek_index_bytes(index) <= seek_index_get_max_bytes(&picture));
    picture.jpeg.index = index;
    crop_check(&picture, whole, crop);
    free(index);
    return 0;
}
