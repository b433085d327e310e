/* The caches change the speed and nothing else. */
#include "tests/support/rig.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

SYSTEM_SUITE(cache);

enum { SAMPLES = 24, WIDTH = 160, HEIGHT = 120, IMAGE_BYTES = 3 * WIDTH * HEIGHT };

static char *path_of(int sample)
{
    return text("%s/set/a/%02d.jpg", scratch_dir(), sample);
}

/* A third of the files are progressive, and so have no index. */
static char *photos_make(void)
{
    for (int i = 0; i < SAMPLES; i++)
        jpeg_write(path_of(i),
                   (struct jpeg_style){WIDTH, HEIGHT, (unsigned)i, 1 + i % 2, 1 + i / 2 % 2,
                                       i % 5 == 1 ? 4 : 0, i % 9, .progressive = i % 3 == 2});
    files_settle();
    return text("%s/set", scratch_dir());
}

static void daemon_start_with(size_t cache_bytes)
{
    char *path = text("%s/config.yaml", scratch_dir());
    char *config = text("limits: {cache_memory: %zu KiB}\n", cache_bytes / 1024);
    file_write(path, config, strlen(config));
    daemon_start(text("--config %s", path));
}

/* A batch is an epoch. */
static br_loader *open_with(const char *dataset, const char *cache, const char *options)
{
    return loader_open(dataset, text("batch_size=%d size=48 cache=%s %s", SAMPLES, cache, options));
}

static void expect_same(br_loader *loader, const char *dataset, const char *options, uint64_t epoch,
                        int epochs)
{
    br_loader *plain = open_with(dataset, "none", text("%s epoch=%d", options, (int)epoch));
    ASSERT_OK(br_seek(loader, epoch, 0));
    for (int i = 0; i < epochs; i++)
        cr_assert_eq(next_hash(loader), next_hash(plain), "%s, epoch %d", options, i);
    br_close(plain);
}

/* The rise of a counter for each epoch's worth of samples, once the caches have had time to fill.
 */
static int64_t steady_count(br_loader *loader, const char *name)
{
    for (int epoch = 0; epoch < 12; epoch++)
        next_hash(loader);
    int64_t made = 0, counted = 0;
    for (int pass = 0; pass < 2; pass++) {
        json_t *stats = daemon_stats();
        made = json_integer_value(json_object_get(stats, "samples_made")) - made;
        counted = json_integer_value(json_object_get(stats, name)) - counted;
        for (int epoch = 0; pass == 0 && epoch < 24; epoch++)
            next_hash(loader);
    }
    return (counted * SAMPLES + made / 2) / made; /* rounded, since some batches are half made */
}

/* The last cache may not be back on the shelf yet, so it takes a new listing each time. */
static bool another_dataset_empties_the_caches(void)
{
    static int tries;
    br_close(open_with(dataset_make(text("other%d", tries++), 1, 1), "none", "mode=eval"));
    return daemon_count("cache_bytes") == 0;
}

Test(cache, the_bytes_are_the_same_for_every_value)
{
    char *dataset = photos_make();
    const char *caches[] = {"index", "pixels", "auto"};
    const char *recipes[] = {"mode=train", "mode=train exif=false scale=0.01,0.2",
                             "mode=eval interpolation=bicubic"};
    for (size_t c = 0; c < COUNT_OF(caches); c++) {
        daemon_start("");
        br_loader *loaders[COUNT_OF(recipes)];
        for (size_t r = 0; r < COUNT_OF(recipes); r++) {
            loaders[r] = open_with(dataset, caches[c], recipes[r]);
            expect_same(loaders[r], dataset, recipes[r], 0, 8);
        }
        cr_assert_gt(daemon_count(c ? "pixel_hits" : "index_hits"), 0, "%s", caches[c]);
        for (size_t r = 0; r < COUNT_OF(recipes); r++)
            br_close(loaders[r]);
        daemon_stop(SIGTERM);
    }
}

Test(cache, a_gpu_takes_no_pixels_that_its_own_decoder_would_make_differently)
{
    if (rig_device() == RIG_CPU)
        cr_skip_test("this test needs a GPU");
    char *dataset = photos_make();
    daemon_start("");
    br_loader *on_cpu = open_with(dataset, "pixels", "mode=eval device=cpu");
    EVENTUALLY(daemon_count("cache_bytes") >= SAMPLES * IMAGE_BYTES);
    br_loader *loader = open_with(dataset, "pixels", "mode=train");
    expect_same(loader, dataset, "mode=train", 0, 3);
    br_close(loader);
    br_close(on_cpu);
}

Test(cache, none_keeps_nothing_and_index_keeps_no_pixels)
{
    char *dataset = photos_make();
    daemon_start("");
    br_loader *plain = open_with(dataset, "none", "mode=train");
    cr_assert_eq(steady_count(plain, "index_hits"), 0);
    cr_assert_eq(daemon_count("cache_bytes"), 0);
    br_close(plain); /* or its read-ahead would count among the samples made */
    EVENTUALLY(daemon_count("feeds") == 0);
    br_loader *loader = open_with(dataset, "index", "mode=train");
    cr_assert_eq(steady_count(loader, "index_hits"), SAMPLES * 2 / 3);
    cr_assert(daemon_count("pixel_hits") == 0 && daemon_count("cache_bytes") < IMAGE_BYTES);
    br_close(loader);
}

Test(cache, feeds_share_the_pixels_which_outlast_them_until_another_dataset_comes)
{
    char *dataset = photos_make();
    daemon_start_with(64 * MIB);
    br_loader *first = open_with(dataset, "pixels", "mode=train");
    cr_assert_eq(steady_count(first, "pixel_hits"), SAMPLES);
    int64_t bytes = daemon_count("cache_bytes");
    cr_assert_geq(bytes, SAMPLES * IMAGE_BYTES);
    br_loader *second = open_with(dataset, "auto", "mode=eval");
    cr_assert_eq(steady_count(second, "pixel_hits"), SAMPLES);
    cr_assert_eq(daemon_count("cache_bytes"), bytes);
    br_close(first);
    br_close(second);
    EVENTUALLY(daemon_count("feeds") == 0);

    int64_t decoded = daemon_count("samples_made") - daemon_count("pixel_hits");
    br_loader *later = open_with(dataset, "auto", "mode=train seed=1");
    next_hash(later);
    br_close(later);
    EVENTUALLY(daemon_count("feeds") == 0);
    cr_assert_eq(daemon_count("samples_made") - daemon_count("pixel_hits"), decoded);
    EVENTUALLY(another_dataset_empties_the_caches());
}

static int64_t wakings(pid_t pid)
{
    glob_t threads;
    int64_t sum = 0;
    cr_assert_eq(glob(text("/proc/%d/task/*", pid), 0, NULL, &threads), 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *file = fopen(text("%s/status", threads.gl_pathv[i]), "re");
        for (char line[256]; file && fgets(line, sizeof line, file);)
            if (strstr(line, "ctxt_switches:"))
                sum += strtoll(strchr(line, ':') + 1, NULL, 10);
        if (file)
            fclose(file);
    }
    globfree(&threads);
    return sum;
}

static bool sleeps_on(pid_t pid)
{
    int64_t before = wakings(pid);
    clock_sleep_ms(1100);
    return before > 0 && wakings(pid) == before;
}

Test(cache, no_thread_of_an_idle_daemon_wakes)
{
    rig_only_on(RIG_CPU);
#ifdef __SANITIZE_THREAD__
    cr_skip_test("the sanitizer has a thread of its own");
#endif
    char *dataset = photos_make();
    pid_t daemon = daemon_start("");
    br_loader *loader = open_with(dataset, "pixels", "mode=train");
    next_hash(loader);
    br_close(loader);
    EVENTUALLY(sleeps_on(daemon));
    cr_assert_gt(daemon_count("cache_bytes"), 0);
}

Test(cache, a_small_budget_is_kept_and_nothing_is_evicted)
{
    char *dataset = photos_make();
    size_t budget = 5 * IMAGE_BYTES + IMAGE_BYTES / 2;
    daemon_start_with(budget);
    br_loader *loader = open_with(dataset, "pixels", "mode=train");
    cr_assert_eq(steady_count(loader, "pixel_hits"), 5);
    cr_assert_leq(daemon_count("cache_bytes"), (int64_t)budget);
    expect_same(loader, dataset, "mode=train", 0, 2);
    br_close(loader);
}

Test(cache, auto_gives_the_pixels_to_the_files_that_have_no_index)
{
    char *dataset = photos_make();
    daemon_start_with(4 * IMAGE_BYTES + IMAGE_BYTES / 2);
    /* With every file seen, nothing is left to the forecast. */
    br_loader *survey = open_with(dataset, "index", "mode=train");
    next_hash(survey);
    br_close(survey);
    EVENTUALLY(daemon_count("feeds") == 0);
    br_loader *loader = open_with(dataset, "auto", "mode=train");
    cr_assert_eq(steady_count(loader, "index_hits"), SAMPLES * 2 / 3);
    cr_assert_eq(steady_count(loader, "pixel_hits"), 4);
    br_close(loader);
}

Test(cache, a_changed_file_is_never_served_from_either_cache)
{
    char *dataset = photos_make();
    daemon_start_with(64 * MIB);
    const char *caches[] = {"index", "pixels"};
    for (unsigned c = 0; c < COUNT_OF(caches); c++) {
        br_loader *loader = open_with(dataset, caches[c], "mode=train");
        cr_assert_gt(steady_count(loader, c ? "pixel_hits" : "index_hits"), 0);
        /* Other pixels, in a file of the same size and modification time. */
        for (int i = 0; i < SAMPLES; i++) {
            struct stat old;
            size_t size = 0;
            cr_assert_eq(stat(path_of(i), &old), 0);
            uint8_t *bytes = jpeg_make((struct jpeg_style){96, 64, .seed = 100 * c + i}, &size);
            cr_assert_leq(size, (size_t)old.st_size);
            file_write(path_of(i), bytes, size);
            free(bytes);
            cr_assert_eq(truncate(path_of(i), old.st_size), 0);
            struct timespec times[] = {old.st_atim, old.st_mtim};
            cr_assert_eq(utimensat(AT_FDCWD, path_of(i), times, 0), 0);
        }
        expect_same(loader, dataset, "mode=train", 1000, 3);
        files_settle();
        expect_same(loader, dataset, "mode=train", 2000, 8);
        br_close(loader);
    }
}

Test(cache, damage_costs_only_the_crops_that_reach_it_and_is_never_kept)
{
    char *dataset = photos_make();
    struct stat about;
    cr_assert(!stat(path_of(0), &about) && !truncate(path_of(0), about.st_size * 2 / 3));
    files_settle();
    daemon_start("");
    const char *recipe = "mode=train on_error=blank scale=0.05,0.2";
    br_loader *loader = open_with(dataset, "pixels", recipe);
    int damaged = 0;
    for (int epoch = 0; epoch < 24; epoch++) {
        const br_batch *batch = batch_acquire(loader);
        damaged += (int)batch->bad_sample_count;
        batch_release(loader, batch);
    }
    cr_assert(damaged > 0 && damaged < 24, "%d", damaged);
    expect_same(loader, dataset, recipe, 0, 12);
    br_close(loader);
}
