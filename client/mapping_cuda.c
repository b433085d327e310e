/* CUDA IPC, in the GPU's primary context, which is current only for the length of each call. */
#include "client/mapping.h"
#include "common/cuda_driver.h"

#include <stdlib.h>
#include <string.h>

struct gpu {
    CUdevice device;
    CUcontext context;
    CUstream host_reads;
    CUevent join;
    uint32_t credits;
    CUevent released[CREDITS_MAX]; /* the daemon's */
    CUevent drained[CREDITS_MAX];  /* our own, which outlive the daemon */
};

/* In the default capture mode, a call that allocates, waits or polls invalidates a global-mode
 * graph capture on any thread of the trainer. The library's calls are never part of a graph. */
static _Thread_local CUstreamCaptureMode saved_capture_mode;

/* Calls of this pair do not nest. */
static void relax_capture_mode(void)
{
    saved_capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cu.ThreadExchangeStreamCaptureMode(&saved_capture_mode);
}

static void restore_capture_mode(void)
{
    cu.ThreadExchangeStreamCaptureMode(&saved_capture_mode);
}

static br_status enter(const struct mapping *mapping)
{
    const struct gpu *gpu = mapping->state;
    CUresult result = cu.CtxPushCurrent(gpu->context);
    if (!result)
        relax_capture_mode();
    return cuda_check(result, "use the GPU's context");
}

static br_status leave(CUresult result, const char *action)
{
    restore_capture_mode();
    cu.CtxPopCurrent(&(CUcontext){NULL});
    return cuda_check(result, action);
}

/* A captured wait, read or record would run at each replay of the graph, when the slot holds some
 * other batch, and the daemon would not see the release event as pending. */
static br_status check_not_captured(CUstream stream)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = cu.StreamIsCapturing(stream, &capture);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return fail(BR_INVALID, "a batch cannot be acquired or released during the capture of "
                                "a CUDA graph; copy it to the graph's input between replays");
    return cuda_check(result, "use the stream");
}

/* A batch may be released by another thread than read it, whose per-thread stream is another. The
 * legacy stream follows them all. */
static CUstream covering(br_stream stream)
{
    return stream == CU_STREAM_PER_THREAD ? CU_STREAM_LEGACY : stream;
}

/* Also checks the covering streams, since release records on those: a record on the legacy stream
 * invalidates the capture of any blocking stream. */
static br_status enter_for_streams(const struct mapping *mapping, const br_stream *streams,
                                   size_t count)
{
    if (enter(mapping))
        return BR_DEVICE;
    br_status status = BR_OK;
    for (size_t i = 0; !status && i < count; i++) {
        status = check_not_captured(streams[i]);
        if (!status && covering(streams[i]) != streams[i])
            status = check_not_captured(covering(streams[i]));
    }
    if (status)
        leave(CUDA_SUCCESS, "");
    return status;
}

static CUresult open_event(CUevent *event, ProtobufCBinaryData bytes)
{
    CUipcEventHandle handle;
    if (bytes.len != sizeof handle)
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(&handle, bytes.data, sizeof handle);
    return cu.IpcOpenEventHandle(event, handle);
}

static br_status open_ring(struct mapping *mapping, const Wire__Subscribed *subscribed)
{
    if (subscribed->n_release_events != subscribed->credits)
        return fail(BR_PROTOCOL, "the daemon sent too few release events");
    struct gpu *gpu = mapping->state = calloc(1, sizeof *gpu);
    if (!gpu)
        return fail_memory("a subscription");
    gpu->credits = subscribed->credits;
    CUresult result = cu.DeviceGet(&gpu->device, mapping->device.ordinal);
    relax_capture_mode();
    if (!result)
        result = cu.DevicePrimaryCtxRetain(&gpu->context, gpu->device);
    restore_capture_mode();
    if (result || enter(mapping))
        return result ? cuda_check(result, "open the GPU") : BR_DEVICE;
    result = cu.StreamCreate(&gpu->host_reads, CU_STREAM_NON_BLOCKING);
    if (!result)
        result = cu.EventCreate(&gpu->join, CU_EVENT_DISABLE_TIMING);
    for (uint32_t i = 0; !result && i < gpu->credits; i++) {
        result = open_event(&gpu->released[i], subscribed->release_events[i]);
        if (!result)
            result = cu.EventCreate(&gpu->drained[i], CU_EVENT_DISABLE_TIMING);
    }
    return leave(result, "open the daemon's IPC events (batchring doctor looks for the cause)");
}

static br_status grow(struct mapping *mapping, const Wire__Segment *segment,
                      struct mapped_slot *slots)
{
    CUipcMemHandle handle;
    if (segment->memory.len != sizeof handle || segment->n_ready_events != segment->slots)
        return fail(BR_PROTOCOL, "the daemon sent a segment without its handles");
    memcpy(&handle, segment->memory.data, sizeof handle);
    if (enter(mapping))
        return BR_DEVICE;
    CUdeviceptr memory = 0;
    CUresult result = cu.IpcOpenMemHandle(&memory, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    slots[0].bytes = result ? 0 : segment->slots * mapping->slot_bytes;
    for (uint32_t i = 0; !result && i < segment->slots; i++) {
        CUevent ready = NULL;
        result = open_event(&ready, segment->ready_events[i]);
        slots[i].address = (uint8_t *)(uintptr_t)(memory + i * mapping->slot_bytes);
        slots[i].ready = ready;
    }
    return leave(result, "map the daemon's GPU memory (batchring doctor looks for the cause)");
}

/* After an error the context runs nothing more, which is as good as drained. */
static bool is_drained(struct mapping *mapping)
{
    const struct gpu *gpu = mapping->state;
    if (!gpu || !gpu->context || enter(mapping))
        return true;
    bool drained = true;
    for (uint32_t i = 0; drained && i < gpu->credits; i++)
        drained = !gpu->drained[i] || cu.EventQuery(gpu->drained[i]) != CUDA_ERROR_NOT_READY;
    leave(CUDA_SUCCESS, "");
    return drained;
}

static void destroy_event(CUevent event)
{
    if (event)
        cu.EventDestroy(event);
}

static void close_ring(struct mapping *mapping)
{
    struct gpu *gpu = mapping->state;
    if (gpu && gpu->context && enter(mapping) == BR_OK) {
        for (uint32_t i = 0; i < mapping->slot_count; i++) {
            destroy_event(mapping->slots[i].ready);
            if (mapping->slots[i].bytes)
                cu.IpcCloseMemHandle((uintptr_t)mapping->slots[i].address);
        }
        for (uint32_t i = 0; i < gpu->credits; i++) {
            destroy_event(gpu->released[i]);
            destroy_event(gpu->drained[i]);
        }
        destroy_event(gpu->join);
        if (gpu->host_reads)
            cu.StreamDestroy(gpu->host_reads);
        leave(CUDA_SUCCESS, "");
        relax_capture_mode();
        cu.DevicePrimaryCtxRelease(gpu->device);
        restore_capture_mode();
    }
    free(gpu);
}

static br_status await(struct mapping *mapping, const struct mapped_slot *slot, br_stream stream)
{
    br_status status = enter_for_streams(mapping, &stream, 1);
    if (status)
        return status;
    return leave(cu.StreamWaitEvent(stream, slot->ready, 0), "order the stream after the batch");
}

static br_status copy(struct mapping *mapping, void *to, const void *from, size_t bytes,
                      br_stream stream)
{
    br_status status = enter_for_streams(mapping, &stream, 1);
    if (status)
        return status;
    return leave(cu.MemcpyDtoDAsync((uintptr_t)to, (uintptr_t)from, bytes, stream),
                 "copy the batch");
}

/* A wait binds to the event's latest record, so one event serves to join every stream. */
static br_status release(struct mapping *mapping, uint32_t credit, const br_stream *streams,
                         size_t count, bool tell_daemon)
{
    const struct gpu *gpu = mapping->state;
    br_status status = enter_for_streams(mapping, streams, count);
    if (status)
        return status;
    CUstream last = covering(streams[0]);
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 1; !result && i < count; i++) {
        result = cu.EventRecord(gpu->join, covering(streams[i]));
        if (!result)
            result = cu.StreamWaitEvent(last, gpu->join, 0);
    }
    if (!result && tell_daemon)
        result = cu.EventRecord(gpu->released[credit], last);
    if (!result)
        result = cu.EventRecord(gpu->drained[credit], last);
    return leave(result,
                 "record the batch's release on its streams, which must be of the loader's GPU");
}

static br_status read_slot(struct mapping *mapping, void *host, const void *from, size_t bytes)
{
    const struct gpu *gpu = mapping->state;
    if (enter(mapping))
        return BR_DEVICE;
    CUresult result = cu.MemcpyDtoHAsync(host, (uintptr_t)from, bytes, gpu->host_reads);
    return leave(result ? result : cu.StreamSynchronize(gpu->host_reads),
                 "copy the batch to the host");
}

static const struct mapping_ops cuda_mapping = {open_ring, grow, is_drained, close_ring,
                                                await,     copy, release,    read_slot};

br_status cuda_choose(int ordinal, struct device_choice *choice, bool *absent)
{
    int count = 0;
    br_status status = cuda_driver_load(absent);
    if (status)
        return status;
    CUresult result = cu.DeviceGetCount(&count);
    if (result == CUDA_ERROR_NOT_INITIALIZED)
        return fail(BR_DEVICE, "CUDA cannot be used in a process that was forked after it had "
                               "started; start the process with exec or spawn");
    if (result)
        return cuda_check(result, "count the GPUs");
    CUdevice device = 0;
    if (ordinal < 0)
        ordinal = cu.CtxGetDevice(&device) == CUDA_SUCCESS ? device : 0;
    if (ordinal >= count)
        return fail(BR_DEVICE, "there is no cuda:%d: this process sees %d GPU%s", ordinal, count,
                    count == 1 ? "" : "s");
    CUuuid uuid;
    result = cu.DeviceGet(&device, ordinal);
    status = cuda_check(result ? result : cu.DeviceGetUuid(&uuid, device), "identify the GPU");
    if (status)
        return status;
    *choice = (struct device_choice){&cuda_mapping, BR_CUDA, ordinal, {0}};
    memcpy(choice->uuid, uuid.bytes, UUID_BYTES);
    return BR_OK;
}
