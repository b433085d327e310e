/* When the pixel cache takes an image. */
#include "daemon/cache/budget.h"
#include "daemon/cache/cache.h"

#include <criterion/criterion.h>

enum { SAMPLES = 240, SIDE = 32, IMAGE_BYTES = 3 * SIDE * SIDE };

static const struct dataset dataset = {.count = SAMPLES, .has_images = true};
static bool kept[SAMPLES];

/* Odd samples have files four times as large. Returns how many images the cache took. */
static int run_epoch(const struct cache_user *user)
{
    static const uint8_t rgb[IMAGE_BYTES];
    int taken = 0;
    for (uint64_t sample = 0; sample < SAMPLES; sample++) {
        struct picture picture;
        picture_from_raw(rgb, SIDE, SIDE, 3, &picture);
        picture.size = sample % 2 ? 800 : 200;
        struct cache_visit visit = cache_visit(user, sample, 1, &picture);
        if (kept[sample] || !visit.wants_pixels)
            continue;
        cache_keep(&visit, &picture, &(struct pixels){rgb, 3 * SIDE, SIDE, SIDE});
        kept[sample] = true;
        taken++;
    }
    return taken;
}

static struct cache_user user_with(enum cache mode, size_t budget_bytes)
{
    cache_budget_set(budget_bytes);
    memset(kept, 0, sizeof kept);
    return (struct cache_user){cache_create(&dataset), &dataset, .mode = mode};
}

Test(cache, it_fills_evenly_within_five_epochs_and_auto_skips_the_first)
{
    for (int is_auto = 0; is_auto < 2; is_auto++) {
        struct cache_user user = user_with(is_auto ? CACHE_AUTO : CACHE_PIXELS, 64 * MIB);
        for (int epoch = 0; epoch < 5; epoch++)
            cr_assert_eq(run_epoch(&user), epoch < is_auto ? 0 : SAMPLES / (5 - is_auto));
        cache_destroy(user.cache);
        cr_assert_eq(cache_budget_used_bytes(), 0);
    }
}

Test(cache, auto_gives_a_small_budget_to_the_images_that_cost_most_to_decode)
{
    struct cache_user user = user_with(CACHE_AUTO, SAMPLES / 3 * IMAGE_BYTES);
    int taken = 0;
    for (int epoch = 0; epoch < 5; epoch++)
        taken += run_epoch(&user);
    cr_assert_gt(taken, SAMPLES / 4);
    for (int sample = 0; sample < SAMPLES; sample += 2)
        cr_assert_not(kept[sample], "%d", sample);
    cache_destroy(user.cache);
}
