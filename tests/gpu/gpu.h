/* CUDA for tests, on the real driver or the simulated one. A call that fails aborts the process. */
#pragma once

#include "common/cuda_driver.h"

#include <stdbool.h>

#define CU(call) gpu_require(cu.call, #call)
void gpu_require(CUresult result, const char *call);
const char *gpu_result_name(CUresult result);

bool gpu_is_simulated(void);

/* Makes the first GPU's primary context current, and loads the test kernels. False if there is no
 * GPU, or if BATCHRING_TEST_DEVICE is cpu. If BATCHRING_TEST_CUDA12_IMAGE is set, cuda_load_module
 * in this process then loads the image for a CUDA 12.0 driver, whatever the driver's version. */
bool gpu_open(void);
#define gpu_open_or_skip()                                                                         \
    do {                                                                                           \
        if (!gpu_open())                                                                           \
            cr_skip_test("no GPU");                                                                \
    } while (0)

/* Prints what an experiment found, for the GPU kit's report. */
void gpu_finding(const char *experiment, const char *format, ...) PRINTF(2, 3);

/* These last as long as the process. */
CUstream gpu_stream(void); /* non-blocking */
CUevent gpu_event(void);
void *gpu_pinned(size_t bytes);

/* Keeps later work on the stream waiting, until the resume or for at least 20 s. Allocate first: a
 * real driver may wait for the hold otherwise. */
struct gpu_hold *gpu_hold(CUstream stream);
void gpu_resume(struct gpu_hold *hold);

/* Begins or ends the capture of a graph, which is never launched. */
CUresult gpu_capture(CUstream stream, bool begin);

/* Queue kernels that write and check STAMP_BYTES. gpu_wrong_words waits for the stream, and counts
 * the words that all checks so far found wrong. */
enum { STAMP_BYTES = 2048 };
void gpu_stamp(CUdeviceptr memory, uint32_t stamp, CUstream stream);
void gpu_check(CUdeviceptr memory, uint32_t stamp, CUstream stream);
uint32_t gpu_wrong_words(CUstream stream);
