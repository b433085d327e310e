/* Runs the JPEG kernels, with an allocation of its own for each buffer so that a memory checker
 * sees any overrun. A call that fails aborts the process. */
#pragma once

#include "daemon/device/cuda/jpeg_decoder.h"
#include "daemon/entropy/scan.h"

struct jpeg_input {
    const char *name;
    struct picture picture;
    struct rect crop;
};

/* Zeroed, it is empty. */
struct jpeg_fixture {
    struct jpeg_batch batch;
    CUdeviceptr uploaded_batch;
    struct jpeg_case {
        struct jpeg_input input;
        struct jpeg_plan plan;
        struct mirrored_memory buffers[JPEG_BUFFER_COUNT];
        CUdeviceptr result;
    } cases[JPEG_TASKS_MAX];
};

/* Uploads one task. False if the kernels do not support the picture. */
bool jpeg_fixture_add_input(struct jpeg_fixture *fixture, struct jpeg_input input);
void jpeg_fixture_launch_kernel(struct jpeg_fixture *fixture, const struct kernels *kernels,
                                enum jpeg_kernel kernel, CUstream stream);
void jpeg_fixture_clear(struct jpeg_fixture *fixture);

/* Decodes the inputs without an index, and then with the index that this gives. Aborts unless the
 * CPU decoder, with and without that index, has the same pixels for each that the kernels accept.
 * Returns how many they accept. */
size_t jpeg_compare_with_cpu(const struct kernels *kernels, const struct jpeg_input *inputs,
                             size_t input_count);
