/* The JPEG kernels give the CPU decoder's pixels, or leave the image to it. */
#include "daemon/cache/seek_index.h"
#include "tests/gpu/gpu.h"
#include "tests/gpu/jpeg_fixture.h"
#include "tests/support/files.h"

#include <criterion/criterion.h>
#include <glob.h>
#include <stdlib.h>

TestSuite(jpeg, .timeout = 300);

enum { BATCH_INPUTS = 8 };

static struct kernels kernels;
static unsigned seed = 1;
static struct jpeg_input inputs[BATCH_INPUTS];
static struct buffer files[BATCH_INPUTS];
static size_t input_count, accepted_count;

static void load_kernels(void)
{
    gpu_open_or_skip();
    cr_assert_eq(kernels_load(&kernels), CUDA_SUCCESS);
}

static void compare_pending_inputs(void)
{
    accepted_count += jpeg_compare_with_cpu(&kernels, inputs, input_count);
    input_count = 0;
}

/* Returns how many inputs the kernels have accepted since the last call. */
static size_t count_accepted_inputs(void)
{
    compare_pending_inputs();
    size_t count = accepted_count;
    accepted_count = 0;
    return count;
}

static int draw_integer(int limit)
{
    return rand_r(&seed) % limit;
}

static void add_input(const char *name, const uint8_t *bytes, size_t size, bool is_cropped)
{
    struct picture picture;
    if (picture_probe(memcpy(buffer_reset(&files[input_count], size), bytes, size), size, false,
                      &picture))
        return;
    struct rect crop =
        is_cropped ? draw_crop(&seed, picture.width, picture.height) : picture_upright(&picture);
    inputs[input_count++] = (struct jpeg_input){name, picture, crop};
    if (input_count == BATCH_INPUTS)
        compare_pending_inputs();
}

static void add_generated_input(struct jpeg_style style, bool is_cropped)
{
    size_t size = 0;
    uint8_t *bytes = jpeg_make(style, &size);
    add_input(text("seed %u", style.seed), bytes, size, is_cropped);
    free(bytes);
}

static struct jpeg_style draw_style(int max_dimension)
{
    static const int intervals[] = {0, 0, 0, 1, 2, 7, 40};
    struct jpeg_style style = {.seed = seed};
    style.width = 5 + draw_integer(max_dimension);
    style.height = 1 + draw_integer(max_dimension);
    style.h_sampling = 1 + draw_integer(2);
    style.v_sampling = 1 + draw_integer(2);
    style.restart_interval = intervals[draw_integer(COUNT_OF(intervals))];
    style.grey = draw_integer(6) == 0;
    style.quality = 1 + draw_integer(100);
    style.has_optimized_tables = draw_integer(2);
    style.noise_amplitude = 1 << draw_integer(8);
    return style;
}

Test(jpeg, generated_files_of_any_size_quality_sampling_and_tables_are_decoded)
{
    load_kernels();
    size_t count = (size_t)test_scale("BATCHRING_TEST_JPEGS", 400);
    for (size_t i = 0; i < count; i++)
        add_generated_input(draw_style(i % 4 ? 40 : 200), i % 3);
    cr_assert_geq(count_accepted_inputs(), count - count / 200);
}

Test(jpeg, files_of_many_tiles_are_decoded)
{
    load_kernels();
    for (int i = 0; i < 8; i++)
        add_generated_input((struct jpeg_style){1203, 811, (unsigned)i, 1 + i % 2, 1 + i % 2,
                                                .restart_interval = i / 4 * 301},
                            i / 2 % 2);
    cr_assert_eq(count_accepted_inputs(), 8);
}

static size_t add_files(const char *pattern)
{
    glob_t paths;
    cr_assert_eq(glob(pattern, 0, NULL, &paths), 0);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        size_t size = 0;
        uint8_t *bytes = file_read(paths.gl_pathv[i], &size);
        add_input(text("%s", paths.gl_pathv[i]), bytes, size, i % 4);
        free(bytes);
    }
    size_t count = paths.gl_pathc;
    globfree(&paths);
    return count;
}

Test(jpeg, nearly_all_real_photos_are_decoded)
{
    load_kernels();
    size_t file_count = add_files(text("%s/*/*", data_path("photos")));
    size_t decoded_count = count_accepted_inputs();
    gpu_finding("jpeg", "the kernels decode %zu of %zu photos", decoded_count, file_count);
    cr_assert_geq(100 * decoded_count, 95 * file_count);
    add_files(text("%s/*/*.jpg", data_path("formats")));
    cr_assert_gt(count_accepted_inputs(), 0);
}

Test(jpeg, unsupported_files_are_left_to_the_cpu)
{
    load_kernels();
    add_generated_input((struct jpeg_style){64, 64, .progressive = true}, false);
    add_generated_input((struct jpeg_style){64, 64, .h_sampling = 4, .v_sampling = 1}, false);
    add_generated_input((struct jpeg_style){4, 64, .h_sampling = 2}, false);
    cr_assert_eq(count_accepted_inputs(), 0);
}

/* Every MCU has the same bits, so a wrong guess of the block's index stays wrong. */
Test(jpeg, data_that_does_not_synchronize_is_left_to_the_cpu)
{
    load_kernels();
    add_generated_input(
        (struct jpeg_style){4000, 3000, .has_optimized_tables = true, .is_blank = true}, true);
    cr_assert_eq(count_accepted_inputs(), 0);
}

static uint8_t *find_marker(uint8_t *bytes, size_t size, uint8_t marker)
{
    return memmem(bytes, size, (uint8_t[]){0xff, marker}, 2);
}

Test(jpeg, corrupt_data_gives_the_cpus_pixels_or_is_left_to_it)
{
    load_kernels();
    size_t count = (size_t)test_scale("BATCHRING_TEST_JPEGS", 400);
    for (size_t i = 0; i < count; i++) {
        size_t size = 0;
        uint8_t *bytes = jpeg_make(draw_style(90), &size);
        /* Every fourth file has the damage anywhere from its Huffman tables on. */
        uint8_t *first = find_marker(bytes, size, i % 4 ? 0xda : 0xc4) + 10;
        for (int k = draw_integer(3); k >= 0; k--)
            first[draw_integer((int)(bytes + size - first))] ^= (uint8_t)(1 << draw_integer(8));
        add_input(text("file %zu", i), bytes, size - (i % 7 ? 0 : (size_t)draw_integer(20)), i % 2);
        free(bytes);
    }
    size_t decoded_count = count_accepted_inputs();
    cr_assert(decoded_count > count / 10 && decoded_count < count - count / 10, "%zu decoded",
              decoded_count);
}

Test(jpeg, coefficients_that_overflow_16_bit_arithmetic_are_left_to_the_cpu)
{
    load_kernels();
    size_t count = 0;
    for (int factor = 1; factor <= 255; factor += 1 + factor / 8, count++) {
        size_t size = 0;
        uint8_t *bytes = jpeg_make((struct jpeg_style){48, 40, seed++, .quality = 100}, &size);
        memset(find_marker(bytes, size, 0xdb) + 5, factor, 64);
        add_input(text("quantizers of %d", factor), bytes, size, false);
        free(bytes);
    }
    size_t decoded_count = count_accepted_inputs();
    cr_assert(decoded_count >= 2 && decoded_count < count / 2, "%zu decoded", decoded_count);
}

/* A file can change without a new size or time. Its pixels are then unspecified. */
Test(jpeg, the_index_of_another_file_causes_no_stray_access)
{
    static struct jpeg_fixture fixture;
    struct buffer scratch = {0};
    size_t launched_count = 0;
    load_kernels();
    for (int i = 0; i < 100; i++) {
        struct picture pictures[2];
        for (int k = 0; k < 2; k++) {
            size_t size = 0;
            uint8_t *bytes = jpeg_make(draw_style(250), &size);
            memcpy(buffer_reset(&files[k], size), bytes, size);
            free(bytes);
            cr_assert_eq(picture_probe(files[k].data, size, false, &pictures[k]), BR_OK);
        }
        struct seek_index *index = seek_index_build(&pictures[1], &scratch);
        pictures[0].jpeg.index = index;
        struct jpeg_input input = {"", pictures[0],
                                   draw_crop(&seed, pictures[0].width, pictures[0].height)};
        launched_count += index && jpeg_fixture_add_input(&fixture, input);
        for (int kernel = 0; kernel < JPEG_KERNEL_COUNT; kernel++)
            jpeg_fixture_launch_kernel(&fixture, &kernels, kernel, NULL);
        cr_assert_eq(cu.StreamSynchronize(NULL), CUDA_SUCCESS);
        jpeg_fixture_clear(&fixture);
        free(index);
    }
    buffer_finish(&scratch);
    cr_assert_gt(launched_count, 30);
}
