/* What trainers open: segments of device memory, and ready and release events. */
#include "daemon/device/cuda/gpu.h"
#include "daemon/log.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A handle to less would give the trainer whatever shares the allocation's block. */
#define EXPORT_MULTIPLE (2 * MIB)

static_assert(sizeof(CUipcMemHandle) == IPC_HANDLE_BYTES &&
                  sizeof(CUipcEventHandle) == IPC_HANDLE_BYTES,
              "handles go on the wire as they are");

struct gpu_segment {
    CUdeviceptr memory;
    void *mirror; /* pinned: each slot's host_bytes */
    struct gpu_slot slots[];
};

static CUresult event_export(CUevent *event, uint8_t bytes[IPC_HANDLE_BYTES])
{
    CUipcEventHandle handle = {0};
    CUresult result = cu.EventCreate(event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
    if (!result)
        result = cu.IpcGetEventHandle(&handle, *event);
    memcpy(bytes, &handle, sizeof handle);
    return result;
}

static br_status allocate(const struct gpu *gpu, const struct arena *arena, struct segment *segment)
{
    struct gpu_segment *state = segment->state;
    size_t bytes = roundup(segment->count * arena->slot_bytes, EXPORT_MULTIPLE), free = 0, total;
    char action[128];
    cu.MemGetInfo(&free, &total);
    snprintf(action, sizeof action,
             "allocate %zu MiB of GPU memory for %u batches, with %zu MiB free", bytes / MIB,
             segment->count, free / MIB);
    br_status status = gpu_check_result(gpu, cu.MemAlloc(&state->memory, bytes), action);
    if (status)
        return status;
    return gpu_check_result(gpu,
                            cu.MemHostAlloc(&state->mirror, segment->count * arena->host_bytes, 0),
                            "allocate pinned memory for the batches");
}

static CUresult export_slots(const struct arena *arena, struct segment *segment)
{
    struct gpu_segment *state = segment->state;
    CUipcMemHandle handle = {0};
    CUresult result = cu.IpcGetMemHandle(&handle, state->memory);
    memcpy(segment->memory_handle, &handle, sizeof handle);
    memset(state->mirror, 0, segment->count * arena->host_bytes);
    for (uint32_t i = 0; !result && i < segment->count; i++) {
        struct slot_memory *memory = &segment->slots[i];
        struct gpu_slot *slot = memory->state = &state->slots[i];
        memory->host = (uint8_t *)state->mirror + i * arena->host_bytes;
        slot->memory = memory;
        slot->address = state->memory + i * arena->slot_bytes;
        result = cu.StreamCreate(&slot->stream, CU_STREAM_NON_BLOCKING);
        if (!result)
            result = event_export(&slot->ready, memory->ready_handle);
    }
    return result;
}

br_status gpu_segment_create(struct arena *arena, struct segment *segment)
{
    const struct gpu *gpu = (struct gpu *)arena->device;
    segment->state =
        must_calloc(1, sizeof(struct gpu_segment) + segment->count * sizeof(struct gpu_slot));
    gpu_push_context(gpu);
    br_status status = allocate(gpu, arena, segment);
    if (!status)
        status = gpu_check_result(gpu, export_slots(arena, segment),
                                  "share GPU memory (batchring doctor looks for the cause)");
    gpu_pop_context();
    if (status)
        gpu_segment_destroy(arena, segment);
    return status;
}

void gpu_segment_destroy(struct arena *arena, struct segment *segment)
{
    struct gpu_segment *state = segment->state;
    gpu_push_context((struct gpu *)arena->device);
    for (uint32_t i = 0; i < segment->count; i++) {
        if (state->slots[i].ready)
            cu.EventDestroy(state->slots[i].ready);
        if (state->slots[i].stream)
            cu.StreamDestroy(state->slots[i].stream);
    }
    if (state->mirror)
        cu.MemFreeHost(state->mirror);
    if (state->memory)
        cu.MemFree(state->memory);
    gpu_pop_context();
    free(state);
}

br_status gpu_event_create(struct device *device, struct release_event **event,
                           uint8_t handle[IPC_HANDLE_BYTES])
{
    const struct gpu *gpu = (struct gpu *)device;
    CUevent made = NULL;
    gpu_push_context(gpu);
    br_status status =
        gpu_check_result(gpu, event_export(&made, handle),
                         "share a CUDA event (batchring doctor looks for the cause)");
    if (status && made)
        cu.EventDestroy(made);
    gpu_pop_context();
    *event = status ? NULL : (struct release_event *)made;
    return status;
}

void gpu_event_destroy(struct device *device, struct release_event *event)
{
    gpu_push_context((struct gpu *)device);
    cu.EventDestroy((CUevent)event);
    gpu_pop_context();
}

/* An error that is the trainer's own leaves the lease standing until that trainer has gone. */
bool gpu_event_done(struct device *device, struct release_event *event)
{
    const struct gpu *gpu = (struct gpu *)device;
    gpu_push_context(gpu);
    CUresult result = cu.EventQuery((CUevent)event);
    bool done = result != CUDA_ERROR_NOT_READY &&
                gpu_check_result(gpu, result, "query a release event") == BR_OK;
    gpu_pop_context();
    return done;
}
