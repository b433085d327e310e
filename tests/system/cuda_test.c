/* The cuda device against the cpu one: decoders, caches, damage, large images and memory. */
#include "tests/sim/sim.h"
#include "tests/support/rig.h"
#include "tests/support/slow_disk.h"

#include <stdlib.h>

SYSTEM_SUITE(cuda);

enum { SAMPLES = 24 };
#define RECIPE "mode=train scale=0.3,1 size=45x37 dtype=uint8 batch_size=24 jpeg_decoder=cuda"

static void needs_gpu(void)
{
    if (rig_device() == RIG_CPU)
        cr_skip_test("needs a GPU");
}

/* Baseline JPEGs in every orientation, large enough for a seek index. */
static char *photos_make(void)
{
    char *root = text("%s/photos", scratch_dir());
    for (int i = 0; i < SAMPLES; i++)
        jpeg_write(text("%s/a/%02d.jpg", root, i),
                   (struct jpeg_style){120 + i * 13 % 50, 110 + i * 7 % 40, (unsigned)i, 1 + i % 2,
                                       1 + i / 3 % 2, .restart_interval = i % 5 == 0 ? 3 : 0,
                                       .orientation = 1 + i % 8, .grey = i % 11 == 10});
    files_settle();
    return root;
}

static int64_t decoded_by(const char *decoder)
{
    return json_integer_value(
        json_object_get(json_object_get(daemon_stats(), "decoders"), decoder));
}

/* Of the first few epochs. */
static uint64_t run_hash(const char *dataset, const char *options)
{
    br_loader *loader = loader_open(dataset, options);
    uint64_t hash = 0;
    for (int i = 0; i < 8; i++)
        hash = hash * 31 + next_hash(loader);
    br_close(loader);
    return hash;
}

static void assert_same_as_cpu(const char *dataset, const char *options)
{
    cr_assert_eq(run_hash(dataset, options),
                 run_hash(dataset, text("%s device=cpu cache=none", options)), "%s", options);
}

Test(cuda, every_decoder_and_cache_gives_the_cpu_devices_bytes)
{
    static const char *const decoders[] = {"cuda", "cpu", "auto"};
    static const char *const caches[] = {"none", "index", "auto", "pixels"};
    needs_gpu();
    char *dataset = photos_make();
    daemon_start("--threads 1");
    uint64_t expected = run_hash(dataset, RECIPE " device=cpu cache=none");
    setenv("BATCHRING_SIM_SEED", "3", 1);
    setenv("BATCHRING_SIM_DELAY_US", "300", 1);
    for (size_t d = 0; d < COUNT_OF(decoders); d++) {
        daemon_stop(SIGTERM);
        daemon_start("--threads 5");
        for (size_t c = 0; c < COUNT_OF(caches); c++) {
            char *options = text(RECIPE " jpeg_decoder=%s cache=%s", decoders[d], caches[c]);
            cr_assert_eq(run_hash(dataset, options), expected, "%s", options);
        }
        cr_assert(daemon_count("index_hits") > 0 && daemon_count("pixel_hits") > 0);
        cr_assert_eq(decoded_by("cuda") == 0, strcmp(decoders[d], "cpu") == 0);
    }
}

Test(cuda, every_crop_and_format_gives_the_cpu_devices_bytes)
{
    needs_gpu();
    daemon_start("");
    char *dataset = photos_make();
    assert_same_as_cpu(dataset, RECIPE " mode=eval size=50 resize=90 dtype=float32");
    assert_same_as_cpu(dataset, RECIPE " crop=padded size=160 dtype=bfloat16 batch_size=3");
    assert_same_as_cpu(dataset, RECIPE " mode=eval size=20 dtype=float16 layout=nhwc "
                                       "interpolation=bicubic batch_size=30 last_batch=pad");
}

Test(cuda, real_photos_give_the_cpu_devices_bytes_and_the_gpu_decodes_them)
{
    needs_gpu();
    char *photos = data_path("photos");
    daemon_start("");
    char *options = "mode=train size=32 batch_size=25 jpeg_decoder=cuda";
    uint64_t hash = run_hash(photos, options);
    json_t *stats = daemon_stats(); /* one snapshot, since the last fills may still be running */
    json_t *gpu_count = json_object_get(json_object_get(stats, "decoders"), "cuda");
    cr_assert_geq(100 * json_integer_value(gpu_count),
                  95 * json_integer_value(json_object_get(stats, "samples_made")));
    cr_assert_eq(hash, run_hash(photos, text("%s device=cpu", options)));
}

Test(cuda, each_decoder_uses_the_index_that_the_other_has_built)
{
    static const char *const orders[][2] = {{"cuda", "cpu"}, {"cpu", "cuda"}};
    needs_gpu();
    char *dataset = photos_make();
    for (size_t i = 0; i < COUNT_OF(orders); i++) {
        daemon_start("");
        br_loader *builder =
            loader_open(dataset, text(RECIPE " cache=index jpeg_decoder=%s", orders[i][0]));
        uint64_t hash = next_hash(builder);
        cr_assert_eq(decoded_by(orders[i][1]), 0);
        br_loader *user =
            loader_open(dataset, text(RECIPE " cache=index jpeg_decoder=%s", orders[i][1]));
        cr_assert_eq(next_hash(user), hash);
        json_t *feed = json_array_get(json_object_get(daemon_stats(), "feeds"), 1);
        cr_assert(json_equal(json_object_get(feed, "index_hits"),
                             json_object_get(json_object_get(feed, "decoders"), orders[i][1])));
        cr_assert(
            json_equal(json_object_get(feed, "index_hits"), json_object_get(feed, "samples_made")));
        br_close(user);
        br_close(builder);
        daemon_stop(SIGTERM);
    }
}

/* For the daemon's only ring. */
static bool is_ring_full(int64_t served_count)
{
    json_t *feed = json_array_get(json_object_get(daemon_stats(), "feeds"), 0);
    json_t *ring = json_array_get(json_object_get(feed, "rings"), 0);
    return json_integer_value(json_object_get(feed, "samples_made")) ==
           served_count + SAMPLES * json_integer_value(json_object_get(ring, "slots"));
}

Test(cuda, the_gpu_decodes_only_while_the_workers_are_behind)
{
    enum { STEP_COUNT = 8 };
    needs_gpu();
    daemon_start("--threads 2");
    br_loader *loader = loader_open(photos_make(), RECIPE " cache=none jpeg_decoder=auto");
    int64_t gpu_counts[2];
    for (int step = 1; step <= 2 * STEP_COUNT; step++) {
        next_hash(loader);
        EVENTUALLY(is_ring_full(step * SAMPLES));
        gpu_counts[step > STEP_COUNT] = decoded_by("cuda");
    }
    cr_assert_gt(gpu_counts[0], 0, "the ring starts empty");
    cr_assert_eq(gpu_counts[1], gpu_counts[0], "a slow trainer's GPU was used");
    ASSERT_OK(br_seek(loader, 1000, 0));
    for (int step = 0; step < STEP_COUNT; step++)
        next_hash(loader);
    cr_assert_gt(decoded_by("cuda"), gpu_counts[1]);
    br_close(loader);
}

Test(cuda, a_feed_that_waits_for_storage_still_fills_the_pixel_cache)
{
    needs_gpu();
    char *dataset = photos_make();
    slow_disk_start(dataset);
    slow_disk_delay(DISK_READ, 20);
    daemon_start("--threads 1");
    br_loader *loader = loader_open(dataset, RECIPE " jpeg_decoder=auto");
    for (int i = 0; i < 10; i++)
        next_hash(loader);
    cr_assert_gt(daemon_count("pixel_hits"), SAMPLES);
    br_close(loader);
}

/* More fills are in flight than there are staging buffers. */
Test(cuda, many_feeds_at_once_get_what_each_gets_alone)
{
    enum { FEEDS = 5 };
    needs_gpu();
    setenv("BATCHRING_SIM_SEED", "4", 1);
    daemon_start("--threads 4");
    char *dataset = photos_make();
    br_loader *loaders[FEEDS];
    uint64_t hashes[FEEDS] = {0};
    for (int i = 0; i < FEEDS; i++)
        loaders[i] = loader_open(dataset, text(RECIPE " seed=%d", i));
    for (int i = 0; i < 8 * FEEDS; i++)
        hashes[i % FEEDS] = hashes[i % FEEDS] * 31 + next_hash(loaders[i % FEEDS]);
    for (int i = 0; i < FEEDS; i++)
        br_close(loaders[i]);
    for (int i = 0; i < FEEDS; i += 2)
        cr_assert_eq(run_hash(dataset, text(RECIPE " seed=%d cache=none", i)), hashes[i]);
}

Test(cuda, a_batch_may_need_more_staging_buffers_than_there_are)
{
    needs_gpu();
    daemon_start("");
    char *dataset = text("%s/many", scratch_dir());
    for (int i = 0; i < 1400; i++)
        jpeg_write(text("%s/a/%04d.jpg", dataset, i),
                   (struct jpeg_style){24, 16, (unsigned)i, .progressive = i % 3});
    const char *options = "mode=eval crop=none size=8 batch_size=1700 last_batch=pad";
    br_loader *on_gpu = loader_open(dataset, text("%s jpeg_decoder=cuda", options));
    br_loader *on_cpu = loader_open(dataset, text("%s device=cpu", options));
    cr_assert_eq(next_hash(on_gpu), next_hash(on_cpu));
    br_close(on_gpu);
    br_close(on_cpu);
}

Test(cuda, a_file_that_the_kernels_refuse_goes_to_the_cpu_alone)
{
    needs_gpu();
    daemon_start("");
    char *dataset = photos_make();
    size_t size = 0;
    uint8_t *bytes = jpeg_make((struct jpeg_style){.width = 160, .height = 640}, &size);
    file_write(text("%s/a/07.jpg", dataset), bytes, size * 9 / 10); /* below the center crop */
    free(bytes);
    uint64_t hash = run_hash(dataset, RECIPE " mode=eval");
    json_t *decoders = json_object_get(daemon_stats(), "decoders");
    int64_t cpu_count = json_integer_value(json_object_get(decoders, "cpu"));
    cr_assert_geq(cpu_count, 8);
    cr_assert_geq(json_integer_value(json_object_get(decoders, "cuda")), (SAMPLES - 1) * cpu_count);
    cr_assert_eq(hash, run_hash(dataset, RECIPE " mode=eval device=cpu"));
}

Test(cuda, damage_is_named_as_on_cpu)
{
    needs_gpu();
    daemon_start("");
    size_t size = 0;
    uint8_t *bytes = jpeg_make((struct jpeg_style){.width = 160, .height = 160}, &size);
    for (int ended = 0; ended < 2; ended++) {
        char *dataset = text("%s/cut%d", scratch_dir(), ended);
        if (ended)
            memcpy(bytes + size / 2 - 2, (uint8_t[]){0xff, 0xd9}, 2);
        file_write(text("%s/a/half.jpg", dataset), bytes, size / 2);
        char *messages[2];
        for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
            br_loader *loader = loader_open(
                dataset, text("mode=eval size=64 %s", on_gpu ? "jpeg_decoder=cuda" : "device=cpu"));
            const br_batch *batch = NULL;
            ASSERT_FAILS(br_acquire(loader, NULL, WAIT_MS, &batch), BR_BAD_SAMPLE, "half.jpg");
            messages[on_gpu] = text("%s", br_error());
            br_close(loader);
        }
        cr_assert_str_eq(messages[1], messages[0]);
    }
    free(bytes);
}

Test(cuda, what_fits_no_staging_buffer_is_finished_on_the_cpu)
{
    needs_gpu();
    daemon_start("");
    char *dataset = text("%s/large", scratch_dir());
    jpeg_write(text("%s/a/wide.jpg", dataset), (struct jpeg_style){11000, 100, .grey = true});
    jpeg_write(text("%s/a/tall.jpg", dataset), (struct jpeg_style){40, 3000, .grey = true});
    jpeg_write(text("%s/a/usual.jpg", dataset), (struct jpeg_style){60, 50, .seed = 1});
    assert_same_as_cpu(dataset, "mode=eval crop=none size=33 jpeg_decoder=cpu");
}

Test(cuda, a_huge_jpeg_goes_to_the_cpu_and_takes_no_gpu_memory)
{
    rig_only_on(RIG_SIM);
    pid_t daemon = daemon_start("");
    br_loader *loader = loader_open(photos_make(), RECIPE);
    char *dataset = text("%s/huge", scratch_dir());
    jpeg_write(text("%s/a/0.jpg", dataset), (struct jpeg_style){3400, 3400, .grey = true});
    next_hash(loader);
    uint64_t before = sim_usage_of(daemon).device_bytes;
    br_loader *huge = loader_open(
        dataset, "mode=eval crop=none size=128 dtype=uint8 batch_size=1 jpeg_decoder=cuda");
    uint64_t hash = next_hash(huge);
    cr_assert_leq(sim_usage_of(daemon).device_bytes, before + 2 * MIB, "more than its ring");
    cr_assert_eq(sim_usage_of(daemon).spins, 0);
    br_close(huge);
    huge = loader_open(dataset, "mode=eval crop=none size=128 dtype=uint8 batch_size=1 device=cpu");
    cr_assert_eq(next_hash(huge), hash);
    br_close(huge);
    br_close(loader);
}

Test(cuda, memory_is_flat_while_serving_and_is_given_back)
{
    rig_only_on(RIG_SIM);
    pid_t daemon = daemon_start("");
    br_loader *loader = loader_open(photos_make(), RECIPE);
    struct sim_usage before = sim_usage_of(daemon);
    for (int i = 0; i < 20; i++)
        next_hash(loader);
    struct sim_usage after = sim_usage_of(daemon);
    cr_assert(after.device_bytes == before.device_bytes && after.events == before.events &&
              after.pinned_bytes == before.pinned_bytes && after.streams == before.streams);
    br_close(loader);
    EVENTUALLY((after = sim_usage_of(daemon),
                after.device_bytes + after.pinned_bytes == 0 && after.events + after.streams == 0));
}

Test(cuda, a_lack_of_gpu_memory_is_named_and_the_daemon_carries_on)
{
    rig_only_on(RIG_SIM);
    char *dataset = photos_make();
    br_loader *loader = NULL;
    static const char *const sizes_mib[] = {"4", "40", "100"}; /* each fails at another stage */
    for (size_t i = 0; i < COUNT_OF(sizes_mib); i++) {
        setenv("BATCHRING_SIM_MEMORY_MIB", sizes_mib[i], 1);
        pid_t daemon = daemon_start("");
        ASSERT_FAILS(loader_try(dataset, RECIPE, &loader), BR_LIMIT, "GPU memory");
        EVENTUALLY(sim_usage_of(daemon).device_bytes == 0);
        run_hash(dataset, RECIPE " device=cpu");
        daemon_stop(SIGTERM);
    }
}

Test(cuda, all_gpus_share_one_feed)
{
    rig_only_on(RIG_SIM);
    setenv("BATCHRING_SIM_GPUS", "3", 1);
    daemon_start("");
    char *dataset = photos_make();
    br_loader *loaders[3];
    uint64_t hashes[3];
    for (int i = 0; i < 3; i++) {
        loaders[i] = loader_open(dataset, text(RECIPE " device=cuda:%d", i));
        hashes[i] = next_hash(loaders[i]);
    }
    cr_assert(hashes[0] == hashes[1] && hashes[0] == hashes[2]);
    cr_assert_eq(json_array_size(json_object_get(daemon_stats(), "feeds")), 1);
    for (int i = 0; i < 3; i++)
        br_close(loaders[i]);
}

Test(cuda, ranks_on_their_own_gpus_see_each_sample_once)
{
    enum { RANKS = 3 };
    rig_only_on(RIG_SIM);
    setenv("BATCHRING_SIM_GPUS", "3", 1);
    daemon_start("");
    char *dataset = photos_make();
    br_loader *loaders[RANKS];
    for (int i = 0; i < RANKS; i++)
        loaders[i] =
            loader_open(dataset, text(RECIPE " device=cuda:%d rank=%d world_size=3", i, i));
    int seen[SAMPLES] = {0};
    for (int i = 0; i < RANKS; i++) {
        const br_batch *batch = batch_acquire(loaders[i]);
        int64_t *indexes = batch_field(loaders[i], batch, "index");
        cr_assert_eq(br_field_find(batch, "image")->tensor.device.id, i);
        for (uint32_t row = 0; row < batch->samples; row++)
            seen[indexes[row]]++;
        free(indexes);
        br_close(loaders[i]);
    }
    for (int i = 0; i < SAMPLES; i++)
        cr_assert_eq(seen[i], 1, "sample %d", i);
}
