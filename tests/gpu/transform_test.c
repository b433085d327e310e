/* The fused kernel gives the same bits as resize_image, and writes nothing else. */
#include "tests/gpu/gpu.h"
#include "tests/gpu/transform_fixture.h"
#include "tests/support/files.h"

#include <criterion/criterion.h>
#include <string.h>

TestSuite(transform, .timeout = 120);

enum { IMAGES = 3, GUARD = 0x5a, GUARD_BYTES = 64 };

static struct kernels kernels;
static unsigned seed = 1;

static void begin(void)
{
    gpu_open_or_skip();
    cr_assert_eq(kernels_load(&kernels), CUDA_SUCCESS);
}

static int32_t up_to(int32_t most)
{
    return 1 + rand_r(&seed) % most;
}

/* Noise, since it takes the cubic filter past both ends of the range. */
static struct transform_input input_make(const struct options *recipe, int32_t width,
                                         int32_t height)
{
    size_t size = 3 * (size_t)width * height;
    uint8_t *pixels = calloc(size + BUFFER_SLACK_BYTES, 1);
    for (size_t i = 0; i < size; i++)
        pixels[i] = (uint8_t)rand_r(&seed);
    int orientation = up_to(8);
    bool turned = orientation_transposes(orientation);
    return (struct transform_input){
        pixels, turned ? height : width, turned ? width : height, orientation,
        geometry_plan(recipe, (struct draw_key){.place = seed}, width, height)};
}

static void resize_on_cpu(const struct transform_input *input, const struct image_format *format,
                          uint8_t *out)
{
    static struct picture_scratch scratch;
    static struct buffer resize;
    struct picture picture;
    struct pixels region;
    picture_from_raw(input->pixels, input->width, input->height, 3, &picture);
    picture.orientation = input->orientation;
    cr_assert_eq(picture_decode(&picture, taps_region(&input->geometry), &scratch, &region), BR_OK);
    cr_assert_eq(resize_image(&region, &input->geometry, format, &resize, out), BR_OK);
}

/* Makes IMAGES images back to back, as in a slot, with a skipped task after them. */
static void compare(const char *options, int32_t width, int32_t height)
{
    struct options recipe = recipe_of(options);
    struct image_format format = image_format_of(&recipe);
    size_t image_bytes = 3 * dtype_bytes(format.dtype) * recipe.size[0] * recipe.size[1];
    size_t size = IMAGES * image_bytes + 2 * GUARD_BYTES;
    uint8_t *wanted = memset(malloc(size), GUARD, size), *got = malloc(size);
    CUdeviceptr out = device_copy(wanted, size);
    struct transform_task tasks[IMAGES + 1] = {[IMAGES].out = (void *)out};
    struct transform transform;
    for (size_t i = 0; i < IMAGES; i++) {
        struct transform_input input = input_make(&recipe, width, height);
        cr_assert(transform_fits(&input.geometry), "%s of %d x %d", options, width, height);
        transform = transform_of(&input.geometry, &format);
        tasks[i] = transform_task_upload(&input, out + GUARD_BYTES + i * image_bytes);
        resize_on_cpu(&input, &format, wanted + GUARD_BYTES + i * image_bytes);
        free((void *)input.pixels);
    }
    cr_assert_eq(
        transform_launch(&kernels, &transform, device_copy(tasks, sizeof tasks), IMAGES + 1, NULL),
        CUDA_SUCCESS);
    CU(MemcpyDtoHAsync(got, out, size, NULL));
    CU(StreamSynchronize(NULL));
    cr_assert(memcmp(got, wanted, size) == 0, "%s of %d x %d", options, width, height);
    free(wanted);
    free(got);
    options_finish(&recipe);
}

Test(transform, every_dtype_layout_filter_and_crop_on_odd_sizes)
{
    static const char *const dtypes[] = {"float32", "float16", "bfloat16", "uint8"};
    static const char *const crops[] = {"random", "center", "none", "padded"};
    begin();
    for (int i = 0; i < 64; i++) {
        int32_t out_height = 4 + up_to(66), out_width = up_to(70);
        int32_t width = up_to(120), height = up_to(120);
        compare(text("mode=train size=%dx%d resize=%d dtype=%s layout=%s interpolation=%s crop=%s",
                     out_height, out_width, 8 + up_to(60), dtypes[i % 4],
                     i / 4 % 2 ? "nchw" : "nhwc", i / 8 % 2 ? "bilinear" : "bicubic",
                     crops[i / 16]),
                width, height);
    }
}

Test(transform, the_usual_recipes)
{
    begin();
    compare("mode=train", 500, 375);
    compare("mode=eval dtype=float16 layout=nhwc", 333, 500);
}

Test(transform, extremes_of_scale)
{
    begin();
    compare("mode=train size=37", 1, 1);
    compare("mode=train crop=none size=1", 19, 32);
    compare("mode=train crop=none size=64x5", 1, 2000);
    compare("mode=train crop=none size=3x9", 3000, 2);
    compare("mode=train crop=none size=40x33 interpolation=bicubic", 70, 40 * 32);
    compare("mode=train crop=none size=45x33", 70, 300);
    compare("mode=eval resize=20 size=70", 600, 600);
}

Test(transform, values_at_the_ends_of_float16)
{
    begin();
    compare("mode=train size=16 dtype=float16 std=0.000001", 30, 30);
    compare("mode=train size=16 dtype=float16 std=1000 mean=0.5", 30, 30);
}
