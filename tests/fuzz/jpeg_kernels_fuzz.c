/* The input is a JPEG, and its last four bytes also choose a crop. Whatever the CUDA kernels accept
 * must have the CPU decoder's pixels. They run on the host, on buffers from malloc, so that
 * AddressSanitizer sees an overrun of a single byte. */
#include "tests/fuzz/crop.h"
#include "tests/gpu/jpeg_fixture.h"
#include "tests/sim/kernel.h"

#include <stdalign.h>

static struct kernels kernels;
static struct kernel host_kernels[JPEG_KERNEL_COUNT];

void kernel_register(struct kernel kernel)
{
    for (int i = 0; i < JPEG_KERNEL_COUNT; i++) {
        if (strcmp(kernel.name, jpeg_kernel_names[i]) == 0) {
            host_kernels[i] = kernel;
            kernels.jpeg[i] = (CUfunction)&host_kernels[i];
        }
    }
}

static CUresult launch_kernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                              unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                              unsigned shared_bytes, CUstream stream, void **pointers, void **extra)
{
    assert(!shared_bytes && !stream && !extra);
    const struct kernel *kernel = (const struct kernel *)function;
    alignas(max_align_t) char arguments[KERNEL_ARGUMENT_BYTES];
    kernel->pack(arguments, pointers);
    kernel_run(kernel, (unsigned[]){grid_x, grid_y, grid_z},
               (unsigned[]){block_x, block_y, block_z}, arguments);
    return CUDA_SUCCESS;
}

static CUresult allocate_memory(CUdeviceptr *memory, size_t bytes)
{
    *memory = (CUdeviceptr)malloc(bytes);
    return CUDA_SUCCESS;
}

static CUresult free_memory(CUdeviceptr memory)
{
    free((void *)memory);
    return CUDA_SUCCESS;
}

static CUresult upload_bytes(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    (void)stream;
    memcpy((void *)to, from, bytes);
    return CUDA_SUCCESS;
}

static CUresult download_bytes(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return upload_bytes((CUdeviceptr)to, (const void *)from, bytes, stream);
}

static CUresult synchronize_stream(CUstream stream)
{
    (void)stream;
    return CUDA_SUCCESS;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct buffer file;
    cu = (struct cuda_driver){.LaunchKernel = launch_kernel,
                              .MemAlloc = allocate_memory,
                              .MemFree = free_memory,
                              .MemcpyHtoDAsync = upload_bytes,
                              .MemcpyDtoHAsync = download_bytes,
                              .StreamSynchronize = synchronize_stream};
    struct picture picture;
    if (size < 4 ||
        picture_probe(memcpy(buffer_reset(&file, size), data, size), size, false, &picture) ||
        picture.width * picture.height > FUZZ_PIXELS_MAX)
        return 0;
    struct rect crop =
        crop_choose((struct rect){0, 0, picture.width, picture.height}, data + size - 4);
    jpeg_compare_with_cpu(&kernels, &(struct jpeg_input){"the input", picture, crop}, 1);
    return 0;
}
