/* Times each JPEG kernel on batches of random crops, alone on the GPU. Usage: jpeg_bench FILE... */
#include "daemon/cache/seek_index.h"
#include "daemon/log.h"
#include "daemon/source/file.h"
#include "tests/gpu/gpu.h"
#include "tests/gpu/jpeg_fixture.h"
#include "tests/gpu/transform_fixture.h"

#include <stdio.h>
#include <stdlib.h>

/* Together the batches are several times the size of any GPU's cache. */
enum { BATCH_COUNT = 4, ROUND_COUNT = 5 };

static struct kernels kernels;
static CUstream stream;
static struct jpeg_fixture fixtures[BATCH_COUNT];

static struct picture load_picture(const char *path)
{
    static struct buffer scratch;
    struct buffer file = {0};
    struct picture picture;
    if (file_load(path, 64 * MIB, &file, NULL) ||
        picture_probe(file.data, file.size, false, &picture))
        log_fatal("%s: %s", path, status_message());
    picture.jpeg.index = seek_index_build(&picture, &scratch);
    return picture;
}

static void fill_batches(const struct picture *pictures, size_t picture_count, uint32_t batch_size,
                         bool is_indexed)
{
    struct options options = recipe_of("mode=train");
    unsigned seed = 1;
    for (struct jpeg_fixture *fixture = fixtures; fixture < fixtures + BATCH_COUNT; fixture++) {
        jpeg_fixture_clear(fixture);
        while (fixture->batch.task_count < batch_size) {
            struct picture picture = pictures[(size_t)rand_r(&seed) % picture_count];
            picture.jpeg.index = is_indexed ? picture.jpeg.index : NULL;
            struct geometry geometry = geometry_plan(&options, (struct draw_key){.place = seed},
                                                     picture.width, picture.height);
            jpeg_fixture_add_input(fixture,
                                   (struct jpeg_input){"", picture, taps_region(&geometry)});
        }
    }
    options_finish(&options);
}

/* Microseconds for one batch of the kernels up to `last`. */
static double time_kernels(int last)
{
    int64_t start_ns = clock_now_ns();
    for (int i = 0; i < ROUND_COUNT * BATCH_COUNT; i++)
        for (int kernel = 0; kernel <= last; kernel++)
            jpeg_fixture_launch_kernel(&fixtures[i % BATCH_COUNT], &kernels, kernel, stream);
    CU(StreamSynchronize(stream));
    return (double)(clock_now_ns() - start_ns) / 1000 / (ROUND_COUNT * BATCH_COUNT);
}

/* A kernel needs those before it, so its time is what it adds to theirs. */
static void report_times(uint32_t batch_size, bool is_indexed)
{
    char details[256], *end = details;
    double total_us = 0;
    time_kernels(JPEG_KERNEL_COUNT - 1);
    for (int kernel = 0; kernel < JPEG_KERNEL_COUNT; kernel++) {
        double previous_us = total_us;
        total_us = time_kernels(kernel);
        end += sprintf(end, ", %s %.0f", jpeg_kernel_names[kernel], total_us - previous_us);
    }
    gpu_finding("jpeg", "%u crops %s an index: %.0f us%s", batch_size,
                is_indexed ? "with" : "without", total_us, details);
}

int main(int argc, char **argv)
{
    if (argc < 2)
        log_fatal("usage: jpeg_bench FILE...");
    if (!gpu_open()) {
        puts("skipped: no GPU");
        return 0;
    }
    gpu_require(kernels_load(&kernels), "ModuleLoadData");
    stream = gpu_stream();
    size_t picture_count = (size_t)argc - 1;
    struct picture *pictures = must_calloc(picture_count, sizeof *pictures);
    for (size_t i = 0; i < picture_count; i++)
        pictures[i] = load_picture(argv[1 + i]);
    uint32_t batch_size = gpu_is_simulated() ? 1 : JPEG_TASKS_MAX;
    for (int is_indexed = 0; is_indexed < 2; is_indexed++) {
        fill_batches(pictures, picture_count, batch_size, is_indexed);
        report_times(batch_size, is_indexed);
    }
    free(pictures);
    return 0;
}
