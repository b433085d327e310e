/* Ordinary images that have broken other loaders. Each is written from known pixels.
 * tests/python/test_formats.py compares many more with Pillow. */
#include "tests/support/samples.h"

#include <png.h>
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

SYSTEM_SUITE(images);

enum { WIDTH = 144, HEIGHT = 112 };
#define AS_IT_IS "mode=eval crop=none size=112x144 dtype=uint8 layout=nhwc jpeg_decoder=cuda"

static const uint8_t end_marker[] = {0xff, 0xd9};

typedef uint8_t picture[HEIGHT][WIDTH][3];

static char *only_file(const void *bytes, size_t size)
{
    file_write(AT("set/x.JPEG"), bytes, size);
    return AT("set");
}

static int largest_difference(const uint8_t *a, const uint8_t *b, size_t bytes)
{
    int largest = 0;
    for (size_t i = 0; i < bytes; i++)
        largest = MAX(largest, abs(a[i] - b[i]));
    return largest;
}

/* The first batch's images, which the caller frees. */
static uint8_t *images_of(const char *dataset, const char *options, size_t *bytes)
{
    br_loader *loader = loader_open(dataset, options);
    const br_batch *batch = batch_acquire(loader);
    uint8_t *images = batch_field(loader, batch, "image");
    *bytes = br_field_find(batch, "image")->bytes;
    br_close(loader);
    return images;
}

static void expect_pixels(const char *what, const void *file, size_t size, picture wanted,
                          int levels)
{
    size_t bytes = 0;
    uint8_t *got = images_of(only_file(file, size), AS_IT_IS, &bytes);
    int difference = largest_difference(got, (uint8_t *)wanted, bytes);
    cr_expect_leq(difference, levels, "%s is off by %d", what, difference);
    free(got);
}

static void decode_with_libjpeg(const uint8_t *file, size_t size, picture out)
{
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors)};
    jpeg_create_decompress(&jpeg);
    jpeg_mem_src(&jpeg, file, size);
    jpeg_read_header(&jpeg, TRUE);
    jpeg_start_decompress(&jpeg);
    while (jpeg.output_scanline < HEIGHT)
        jpeg_read_scanlines(&jpeg, &(uint8_t *){out[jpeg.output_scanline][0]}, 1);
    jpeg_destroy_decompress(&jpeg);
}

Test(images, jpegs_with_unusual_sampling_or_untidy_ends_are_decoded)
{
    static const int samplings[][2] = {{4, 1}, {1, 2}, {3, 1}, {4, 2}, {1, 4}, {2, 2}};
    static picture wanted;
    daemon_start("");
    uint8_t *file = NULL;
    size_t size = 0;
    for (size_t i = 0; i < COUNT_OF(samplings); i++) {
        free(file);
        file = jpeg_make(
            (struct jpeg_style){WIDTH, HEIGHT, 1, samplings[i][0], .v_sampling = samplings[i][1]},
            &size);
        decode_with_libjpeg(file, size, wanted);
        expect_pixels(text("sampling %zu", i), file, size, wanted, 0);
    }
    expect_pixels("no end marker", file, size - 2, wanted, 0);

    static const char junk[] = "some junk\xff\xd9 and more";
    file = realloc(file, size + sizeof junk);
    memcpy(file + size - 2, junk, sizeof junk);
    expect_pixels("junk", file, size - 2 + sizeof junk, wanted, 0);

    enum { JFIF_BYTES = 18 };
    memcpy(file + size - 2, end_marker, 2);
    memcpy(file + JFIF_BYTES, file, 2);
    expect_pixels("no JFIF", file + JFIF_BYTES, size - JFIF_BYTES, wanted, 0);
    free(file);
}

Test(images, a_jpeg_cut_short_is_bad_with_or_without_an_end_marker)
{
    daemon_start("");
    for (int kind = 0; kind < 4; kind++) {
        size_t size = 0;
        uint8_t *file =
            jpeg_make((struct jpeg_style){WIDTH, HEIGHT, .progressive = kind / 2}, &size);
        size = size * 2 / 3;
        if (kind % 2)
            memcpy(file + size - 2, end_marker, 2);
        br_loader *loader = loader_open(only_file(file, size), AS_IT_IS);
        ASSERT_FAILS(br_acquire(loader, NULL, WAIT_MS, &(const br_batch *){0}), BR_BAD_SAMPLE,
                     "x.JPEG");
        br_close(loader);
        free(file);
    }
}

Test(images, cmyk_and_ycck_jpegs_are_taken_as_adobes)
{
    static const uint8_t inverted[4] = {250, 130, 40, 200};
    static picture wanted;
    uint8_t row[WIDTH][4];
    for (size_t i = 0; i < sizeof row; i++)
        row[i / 4][i % 4] = inverted[i % 4];
    for (size_t i = 0; i < sizeof wanted; i++)
        ((uint8_t *)wanted)[i] = (uint8_t)((inverted[i % 3] * inverted[3] + 127) / 255);
    daemon_start("");
    for (int ycck = 0; ycck < 2; ycck++) {
        uint8_t *file = NULL;
        unsigned long size = 0;
        struct jpeg_error_mgr errors;
        struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
        jpeg_create_compress(&jpeg);
        jpeg_mem_dest(&jpeg, &file, &size);
        jpeg.image_width = WIDTH;
        jpeg.image_height = HEIGHT;
        jpeg.input_components = 4;
        jpeg.in_color_space = JCS_CMYK;
        jpeg_set_defaults(&jpeg);
        jpeg_set_colorspace(&jpeg, ycck ? JCS_YCCK : JCS_CMYK);
        jpeg_set_quality(&jpeg, 100, TRUE);
        jpeg_start_compress(&jpeg, TRUE);
        while (jpeg.next_scanline < HEIGHT)
            jpeg_write_scanlines(&jpeg, &(uint8_t *){row[0]}, 1);
        jpeg_finish_compress(&jpeg);
        jpeg_destroy_compress(&jpeg);
        expect_pixels(ycck ? "YCCK" : "CMYK", file, size, wanted, 1);
        free(file);
    }
}

/* Each is named .JPEG, and has 2 MB of text. */
static void expect_png(const char *what, int colour, int bits, int interlace)
{
    static picture wanted;
    static uint8_t samples[HEIGHT][2 * WIDTH];
    png_color palette[256];
    uint8_t alphas[256], *rows[HEIGHT];
    for (int i = 0; i < 256; i++)
        palette[i] = (png_color){alphas[i] = (uint8_t)i, (uint8_t)(255 - i), (uint8_t)(i * 7)};
    for (size_t y = 0; y < HEIGHT; y++) {
        rows[y] = samples[y];
        for (size_t i = 0; i < sizeof samples[y]; i++)
            samples[y][i] = (uint8_t)(3 * y + 5 * i);
        for (size_t x = 0; x < WIDTH; x++) {
            uint8_t high = samples[y][x * bits / 8];
            memcpy(wanted[y][x], colour ? &palette[high] : &(png_color){high, high, high}, 3);
        }
    }
    char *file = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&file, &size);
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_init_io(png, out);
    png_set_IHDR(png, info, WIDTH, HEIGHT, bits, colour, interlace, 0, 0);
    if (colour) {
        png_set_PLTE(png, info, palette, 256);
        png_set_tRNS(png, info, alphas, 256, NULL);
    }
    png_set_text(png, info,
                 &(png_text){PNG_TEXT_COMPRESSION_NONE, "Comment", .text = text("%02000000d", 0)},
                 1);
    png_set_rows(png, info, rows);
    png_write_png(png, info, PNG_TRANSFORM_IDENTITY, NULL);
    png_destroy_write_struct(&png, &info);
    fclose(out);
    expect_pixels(what, file, size, wanted, 0);
    free(file);
}

Test(images, pngs_of_16_bits_or_with_transparency_interlacing_and_long_texts)
{
    daemon_start("");
    expect_png("16-bit grey", PNG_COLOR_TYPE_GRAY, 16, PNG_INTERLACE_NONE);
    expect_png("an interlaced palette", PNG_COLOR_TYPE_PALETTE, 8, PNG_INTERLACE_ADAM7);
}

Test(images, a_phones_photo_is_upright_before_the_crop_is_chosen)
{
    static picture stored;
    static uint8_t wanted[HEIGHT][HEIGHT][3];
    daemon_start("");
    size_t size = 0, bytes = 0;
    uint8_t *file = jpeg_make((struct jpeg_style){WIDTH, HEIGHT, .orientation = 6}, &size);
    decode_with_libjpeg(file, size, stored);
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < HEIGHT; x++)
            memcpy(wanted[y][x], stored[HEIGHT - 1 - x][y + (WIDTH - HEIGHT) / 2], 3);
    char *set = only_file(file, size);
    uint8_t *got = images_of(set, AS_IT_IS " crop=center size=112 resize=112", &bytes);
    cr_assert_eq(largest_difference(got, (uint8_t *)wanted, bytes), 0);
    ASSERT_SAMPLES(set, "", "112");
    ASSERT_SAMPLES(set, "exif=false", "144");
    free(got);
    free(file);
}

Test(images, no_side_of_a_sliver_rounds_to_nothing)
{
    daemon_start("");
    char *pixels = text("%02000d", 0);
    text_write(AT("set/tall.pgm"), text("P5 1 2000 255\n%s", pixels));
    text_write(AT("set/wide.pgm"), text("P5 2000 1 255\n%s", pixels));
    const char *recipes[] = {"mode=train", "mode=eval", "mode=eval crop=none"};
    for (size_t i = 0; i < COUNT_OF(recipes); i++) {
        size_t bytes = 0;
        uint8_t *got = images_of(AT("set"), text("%s size=9 dtype=uint8", recipes[i]), &bytes);
        cr_assert_arr_eq(got, pixels, bytes);
        free(got);
    }
}

Test(images, real_files_of_every_format_match_the_cpu_device)
{
    if (rig_device() == RIG_CPU)
        cr_skip_test("needs a GPU");
    char *formats = data_path("formats");
    daemon_start("");
    size_t bytes = 0;
    const char *recipe = "mode=eval crop=none size=32 dtype=uint8 batch_size=256 on_error=blank";
    uint8_t *on_gpu = images_of(formats, text("%s jpeg_decoder=cuda", recipe), &bytes);
    uint8_t *on_cpu = images_of(formats, text("%s device=cpu", recipe), &bytes);
    cr_assert_eq(largest_difference(on_gpu, on_cpu, bytes), 0);
    free(on_gpu);
    free(on_cpu);
}
