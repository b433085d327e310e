/* The fused kernel's traffic, as a share of what a plain copy on the same GPU achieves. */
#include "tests/gpu/gpu.h"
#include "tests/gpu/transform_fixture.h"

#include <stdio.h>
#include <stdlib.h>

/* Together the inputs and outputs are several times the size of any GPU's cache. */
enum { IMAGES = 512, LAUNCH_IMAGES = 128, WIDTH = 500, HEIGHT = 375, LAPS = 50 };

static int images = IMAGES, launch_images = LAUNCH_IMAGES, laps = LAPS;
static CUstream stream;

static double seconds_since(int64_t start_ns)
{
    CU(StreamSynchronize(stream));
    return (double)(clock_now_ns() - start_ns) / NS_PER_S;
}

/* Bytes read and written in a second. The first lap warms up. */
static double copy_bandwidth(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    CU(MemcpyDtoDAsync(to, from, bytes, stream));
    CU(StreamSynchronize(stream));
    int64_t start_ns = clock_now_ns();
    for (int lap = 0; lap < laps; lap++)
        CU(MemcpyDtoDAsync(to, from, bytes, stream));
    return 2.0 * (double)bytes * laps / seconds_since(start_ns);
}

static double seconds_per_image(const struct kernels *kernels, const struct transform *transform,
                                CUdeviceptr tasks, int count)
{
    int64_t start_ns = clock_now_ns();
    for (int i = 0; i < count * images; i += launch_images)
        gpu_require(transform_launch(kernels, transform,
                                     tasks + i % images * sizeof(struct transform_task),
                                     launch_images, stream),
                    "LaunchKernel");
    return seconds_since(start_ns) / count / images;
}

static void measure(const struct kernels *kernels, const char *options, const uint8_t *pixels,
                    CUdeviceptr out, double bandwidth)
{
    struct options recipe = recipe_of(options);
    struct image_format format = image_format_of(&recipe);
    size_t image_bytes = 3 * dtype_bytes(format.dtype) * recipe.size[0] * recipe.size[1];
    static struct transform_task tasks[IMAGES];
    struct transform transform;
    double traffic = (double)image_bytes;
    for (int i = 0; i < images; i++) {
        struct geometry geometry =
            geometry_plan(&recipe, (struct draw_key){.place = i}, WIDTH, HEIGHT);
        struct rect region = taps_region(&geometry);
        traffic += 3.0 * region.width * region.height / images;
        transform = transform_of(&geometry, &format);
        tasks[i] = transform_task_upload(
            &(struct transform_input){pixels, WIDTH, HEIGHT, 1, geometry}, out + i * image_bytes);
    }
    CUdeviceptr uploaded = device_copy(tasks, sizeof tasks);
    seconds_per_image(kernels, &transform, uploaded, 1);
    double seconds = seconds_per_image(kernels, &transform, uploaded, laps);
    gpu_finding("kernel", "%s: %.2f us an image, %.0f GB/s, %.0f%% of a copy's bandwidth", options,
                seconds * 1e6, traffic / seconds / 1e9, 100 * traffic / seconds / bandwidth);
    options_finish(&recipe);
}

int main(void)
{
    static const char *const recipes[] = {"mode=train",
                                          "mode=train layout=nhwc",
                                          "mode=train dtype=float16",
                                          "mode=train dtype=uint8",
                                          "mode=train interpolation=bicubic",
                                          "mode=eval"};
    static uint8_t pixels[3 * WIDTH * HEIGHT];
    static struct kernels kernels;
    if (!gpu_open()) {
        puts("skipped: no GPU");
        return 0;
    }
    if (gpu_is_simulated())
        images = launch_images = laps = 2;
    gpu_require(kernels_load(&kernels), "ModuleLoadData");
    stream = gpu_stream();
    unsigned seed = 1;
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)rand_r(&seed);
    size_t bytes = images * sizeof(float[3][224][224]);
    CUdeviceptr out, other;
    CU(MemAlloc(&out, bytes));
    CU(MemAlloc(&other, bytes));
    double bandwidth = copy_bandwidth(other, out, bytes);
    gpu_finding("kernel", "a copy reads and writes %.0f GB/s", bandwidth / 1e9);
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        measure(&kernels, recipes[i], pixels, out, bandwidth);
    return 0;
}
