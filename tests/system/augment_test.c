/* Augmented feeds on each device. tests/python/test_augment.py compares cpu's with torchvision. */
#include "tests/support/rig.h"

#include <stdlib.h>

SYSTEM_SUITE(augment);

#define EVERYTHING                                                                                 \
    "augment=rand rand_ops=3 jitter=0.6,0.6,0.6,0.3 jitter_probability=0.5 grayscale=0.1 "         \
    "erase=0.5"

static uint64_t hash_of_feed(const char *dataset, const char *options, int batches)
{
    br_loader *loader = loader_open(dataset, options);
    uint64_t hash = 0;
    for (int i = 0; i < batches; i++)
        hash = 31 * hash + next_hash(loader);
    br_close(loader);
    return hash;
}

static void assert_as_on_cpu(const char *dataset, const char *options, int batches)
{
    cr_assert_eq(hash_of_feed(dataset, options, batches),
                 hash_of_feed(dataset, text("%s device=cpu", options), batches), "%s", options);
}

static void skip_on_cpu(void)
{
    if (rig_device() == RIG_CPU)
        cr_skip_test("this compares a GPU with cpu");
}

Test(augment, a_gpu_makes_the_same_bytes_as_cpu)
{
    static const char *const recipes[] = {
        "augment=trivial_wide size=37x45 batch_size=60",
        "augment=trivial_wide size=32 crop=padded interpolation=bicubic dtype=uint8 batch_size=60",
        "augment=rand rand_ops=8 rand_magnitude=30 size=20x9 dtype=bfloat16 layout=nhwc",
        "jitter=2,2,2,0.5 size=24 dtype=float16",
        "grayscale=0.5 size=24 dtype=uint8 layout=nhwc",
        "erase=0.8 size=30x21",
        "erase=0.8 size=30x21 dtype=float16 layout=nhwc",
        EVERYTHING " size=1",
        EVERYTHING " size=2x70 interpolation=bicubic",
        EVERYTHING " size=70x301 batch_size=4",
    };
    skip_on_cpu();
    daemon_start("");
    const char *dataset = dataset_make("set", 60, 2);
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        assert_as_on_cpu(dataset, text("mode=train batch_size=15 jpeg_decoder=cuda %s", recipes[i]),
                         2);
    json_t *decoders = json_object_get(daemon_stats(), "decoders");
    cr_assert_gt(json_integer_value(json_object_get(decoders, "cuda")), 0);
}

Test(augment, an_image_too_large_for_the_gpus_staging_memory_is_still_augmented)
{
    skip_on_cpu();
    daemon_start("");
    assert_as_on_cpu(dataset_make("set", 1, 1),
                     "mode=train batch_size=1 size=2400 dtype=uint8 grayscale=1 erase=1 hold=1", 1);
}

Test(augment, a_resumed_run_sees_the_same_images_and_the_next_epoch_others)
{
    daemon_start("");
    const char *dataset = dataset_make("set", 12, 2);
    const char *options = "mode=eval size=20 dtype=uint8 seed=5 " EVERYTHING;
    static const char *const starts[] = {"batch_size=12", "batch_size=4 position=8",
                                         "batch_size=12 epoch=1"};
    uint8_t *images[COUNT_OF(starts)];
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        br_loader *loader = loader_open(dataset, text("%s %s", options, starts[i]));
        const br_batch *batch = batch_acquire(loader);
        images[i] = batch_field(loader, batch, "image");
        batch_release(loader, batch);
        br_close(loader);
    }
    size_t bytes = 3 * 20 * 20;
    cr_assert_arr_eq(images[0] + 8 * bytes, images[1], 4 * bytes);
    for (size_t row = 0; row < 12; row++)
        cr_assert_arr_neq(images[0] + row * bytes, images[2] + row * bytes, bytes);
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        free(images[i]);
}

Test(augment, padding_and_damaged_samples_stay_blank)
{
    enum { VALUES = 3 * 40 * 40 };
    daemon_start("");
    const char *dataset = dataset_make("set", 3, 1);
    size_t size = 0;
    uint8_t *jpeg = jpeg_make((struct jpeg_style){.width = 200, .height = 200}, &size);
    file_write(text("%s/class00/00001.jpg", dataset), jpeg, size / 2);
    free(jpeg);
    br_loader *loader = loader_open(
        dataset, "mode=eval size=40 batch_size=4 last_batch=pad on_error=blank " EVERYTHING);
    const br_batch *batch = batch_acquire(loader);
    float *image = batch_field(loader, batch, "image");
    for (int row = 0; row < 4; row++) {
        int zeros = 0;
        for (int i = 0; i < VALUES; i++)
            zeros += image[row * VALUES + i] == 0;
        cr_assert(row % 2 ? zeros == VALUES : zeros < VALUES / 2, "row %d: %d zeros", row, zeros);
    }
    free(image);
    batch_release(loader, batch);
    br_close(loader);
}
