#include "tests/gpu/transform_fixture.h"

#include "daemon/log.h"
#include "tests/gpu/gpu.h"

#include <stdlib.h>
#include <string.h>

CUdeviceptr device_copy(const void *bytes, size_t size)
{
    CUdeviceptr memory;
    CU(MemAlloc(&memory, size));
    CU(MemcpyHtoDAsync(memory, bytes, size, NULL));
    CU(StreamSynchronize(NULL));
    return memory;
}

struct transform_task transform_task_upload(const struct transform_input *input, CUdeviceptr out)
{
    struct rect stored = orientation_stored_rect(input->orientation, input->width, input->height,
                                                 taps_region(&input->geometry));
    size_t tables = transform_table_bytes(&input->geometry), stride = 3 * (size_t)stored.width;
    size_t size = tables + stride * stored.height;
    uint8_t *bytes = must_calloc(size, 1);
    for (size_t y = 0; y < (size_t)stored.height; y++)
        memcpy(bytes + tables + y * stride,
               input->pixels + 3 * ((stored.y + y) * input->width + stored.x), stride);
    CUdeviceptr memory = device_copy(bytes, size);
    struct transform_task task = transform_task_make(&input->geometry, bytes, memory);
    CU(MemcpyHtoDAsync(memory, bytes, tables, NULL));
    CU(StreamSynchronize(NULL));
    free(bytes);
    stored.x = stored.y = 0;
    transform_task_set_source(&task, memory + tables, stride, stored, input->orientation);
    task.out = (void *)out;
    return task;
}

struct options recipe_of(const char *words)
{
    struct options recipe;
    options_init(&recipe);
    char *copy = must_strdup(words), *rest = copy;
    br_status status = BR_OK;
    for (char *word; !status && (word = strsep(&rest, " "));)
        status = options_parse(&recipe, word);
    if (status || options_settle(&recipe))
        log_fatal("%s", status_message());
    free(copy);
    return recipe;
}
