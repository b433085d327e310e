#include "tests/gpu/jpeg_fixture.h"

#include "daemon/cache/seek_index.h"
#include "daemon/log.h"
#include "tests/gpu/gpu.h"

#include <stdio.h>
#include <stdlib.h>

static void *download(CUdeviceptr memory, size_t bytes)
{
    void *copy = must_calloc(bytes, 1);
    CU(MemcpyDtoHAsync(copy, memory, bytes, NULL));
    CU(StreamSynchronize(NULL));
    return copy;
}

bool jpeg_fixture_add_input(struct jpeg_fixture *fixture, struct jpeg_input input)
{
    static struct buffer scratch;
    struct jpeg_case *added = &fixture->cases[fixture->batch.task_count];
    *added = (struct jpeg_case){.input = input};
    if (!jpeg_plan_init(&added->plan, &input.picture, input.crop, &scratch))
        return false;
    const size_t *sizes = added->plan.buffer_bytes;
    struct mirrored_memory *buffers = added->buffers;
    for (int i = 0; i < JPEG_BUFFER_COUNT; i++) {
        if (sizes[i])
            CU(MemAlloc(&buffers[i].device, sizes[i]));
        if (sizes[i] && i < JPEG_UPLOAD_COUNT)
            buffers[i].host = must_calloc(sizes[i], 1);
    }
    CU(MemAlloc(&added->result, sizeof(struct jpeg_result)));
    jpeg_plan_write(&added->plan, buffers, added->result);
    for (int i = 0; i < JPEG_UPLOAD_COUNT; i++)
        if (sizes[i])
            CU(MemcpyHtoDAsync(buffers[i].device, buffers[i].host, sizes[i], NULL));
    jpeg_batch_add_task(&fixture->batch, buffers[JPEG_TASK].device,
                        added->plan.thread_block_counts);
    return true;
}

void jpeg_fixture_launch_kernel(struct jpeg_fixture *fixture, const struct kernels *kernels,
                                enum jpeg_kernel kernel, CUstream stream)
{
    if (!fixture->uploaded_batch) {
        CU(MemAlloc(&fixture->uploaded_batch, sizeof fixture->batch));
        CU(MemcpyHtoDAsync(fixture->uploaded_batch, &fixture->batch, sizeof fixture->batch, NULL));
        CU(StreamSynchronize(NULL));
    }
    gpu_require(
        jpeg_batch_launch(kernels, kernel, &fixture->batch, fixture->uploaded_batch, stream),
        jpeg_kernel_names[kernel]);
}

void jpeg_fixture_clear(struct jpeg_fixture *fixture)
{
    for (uint32_t task = 0; task < fixture->batch.task_count; task++) {
        struct jpeg_case *cleared = &fixture->cases[task];
        for (int i = 0; i < JPEG_BUFFER_COUNT; i++) {
            free(cleared->buffers[i].host);
            if (cleared->buffers[i].device)
                CU(MemFree(cleared->buffers[i].device));
        }
        CU(MemFree(cleared->result));
    }
    if (fixture->uploaded_batch)
        CU(MemFree(fixture->uploaded_batch));
    fixture->batch = (struct jpeg_batch){0};
    fixture->uploaded_batch = 0;
}

static _Noreturn void report_difference(const struct jpeg_input *input, const char *difference)
{
    fprintf(stderr, "%s, %dx%d at %d,%d, %s an index: %s\n", input->name, input->crop.width,
            input->crop.height, input->crop.x, input->crop.y,
            input->picture.jpeg.index ? "with" : "without", difference);
    abort();
}

/* Returns whether the kernels have accepted the case. */
static bool check_case(const struct jpeg_case *checked)
{
    static struct picture_scratch scratch;
    struct jpeg_result *result = download(checked->result, sizeof *result);
    bool is_accepted = jpeg_result_is_valid(result);
    free(result);
    if (!is_accepted)
        return false;
    struct picture picture = checked->input.picture;
    struct pixels expected;
    picture.orientation = 1;
    if (picture_decode(&picture, checked->input.crop, &scratch, &expected))
        report_difference(&checked->input, status_message());
    const struct jpeg_plan *plan = &checked->plan;
    uint8_t *actual = download(checked->buffers[JPEG_RGB].device, plan->buffer_bytes[JPEG_RGB]);
    for (size_t y = 0; y < (size_t)expected.height; y++)
        if (memcmp(actual + y * plan->rgb_stride + 3 * (size_t)plan->rgb_crop.x,
                   expected.data + y * expected.stride, 3 * (size_t)expected.width) != 0)
            report_difference(&checked->input, "the pixels differ from the CPU decoder's");
    free(actual);
    return true;
}

static struct seek_index *download_index(const struct jpeg_case *decoded)
{
    struct seek_point *points = download(decoded->buffers[JPEG_NEW_POINTS].device,
                                         decoded->plan.buffer_bytes[JPEG_NEW_POINTS]);
    struct seek_index *index = seek_index_from_points(points, decoded->plan.task.seek_point_count);
    free(points);
    return index;
}

static void launch_all_kernels(struct jpeg_fixture *fixture, const struct kernels *kernels)
{
    for (int kernel = 0; kernel < JPEG_KERNEL_COUNT; kernel++)
        jpeg_fixture_launch_kernel(fixture, kernels, kernel, NULL);
    CU(StreamSynchronize(NULL));
}

size_t jpeg_compare_with_cpu(const struct kernels *kernels, const struct jpeg_input *inputs,
                             size_t input_count)
{
    static struct jpeg_fixture first_pass, indexed_pass;
    for (size_t i = 0; i < input_count; i++)
        jpeg_fixture_add_input(&first_pass, inputs[i]);
    launch_all_kernels(&first_pass, kernels);
    for (uint32_t i = 0; i < first_pass.batch.task_count; i++) {
        struct jpeg_input input = first_pass.cases[i].input;
        if (!check_case(&first_pass.cases[i]))
            continue;
        input.picture.jpeg.index = download_index(&first_pass.cases[i]);
        if (!jpeg_fixture_add_input(&indexed_pass, input))
            report_difference(&input, "the host refuses what the kernels have accepted");
    }
    launch_all_kernels(&indexed_pass, kernels);
    size_t accepted_count = indexed_pass.batch.task_count;
    for (size_t i = 0; i < accepted_count; i++) {
        const struct jpeg_input *input = &indexed_pass.cases[i].input;
        if (!check_case(&indexed_pass.cases[i]))
            report_difference(input, "the kernels refuse what they have accepted");
        free((void *)input->picture.jpeg.index);
    }
    jpeg_fixture_clear(&first_pass);
    jpeg_fixture_clear(&indexed_pass);
    return accepted_count;
}
