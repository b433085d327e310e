/* Opens and closes GPUs, and decides what an error on one means. */
#include "daemon/device/cuda/staging_pool.h"
#include "daemon/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One batch is read, one staged, one uploaded and one decoded. */
enum { FILL_DEPTH = 4 };

static pthread_mutex_t gpus_lock = PTHREAD_MUTEX_INITIALIZER;
static SLIST_HEAD(, gpu) gpus;

void gpu_check_fatal(const struct gpu *gpu, CUresult result, const char *action)
{
    if (cuda_check(result, action))
        log_fatal("%s has failed: %s", gpu->device.name, status_message());
}

void gpu_push_context(const struct gpu *gpu)
{
    gpu_check_fatal(gpu, cu.CtxPushCurrent(gpu->context), "use its context");
}

void gpu_pop_context(void)
{
    cu.CtxPopCurrent(&(CUcontext){NULL});
}

/* A broken context fails every call, even a query of a stream that is never used. */
br_status gpu_check_result(const struct gpu *gpu, CUresult result, const char *action)
{
    CUresult health = result ? cu.StreamQuery(NULL) : CUDA_SUCCESS;
    if (health != CUDA_ERROR_NOT_READY)
        gpu_check_fatal(gpu, health, action);
    return cuda_check(result, action);
}

br_status gpu_start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    int error = pthread_create(thread, NULL, run, argument);
    return error ? fail(BR_LIMIT, "cannot start a thread for the GPU: %s", strerror(error)) : BR_OK;
}

/* Without peer access a copy between two GPUs still works, through the host. */
static void enable_peer_access(const struct gpu *gpu, const struct gpu *peer)
{
    int is_possible = 0;
    gpu_push_context(gpu);
    if (!cu.DeviceCanAccessPeer(&is_possible, gpu->ordinal, peer->ordinal) && is_possible)
        cu.CtxEnablePeerAccess(peer->context, 0);
    gpu_pop_context();
}

static void set_accepts_peers(struct gpu *gpu, bool accepts_peers)
{
    pthread_mutex_lock(&gpus_lock);
    for (const struct gpu *peer = SLIST_FIRST(&gpus); peer; peer = SLIST_NEXT(peer, link)) {
        if (accepts_peers && peer->accepts_peers) {
            enable_peer_access(gpu, peer);
            enable_peer_access(peer, gpu);
        }
    }
    gpu->accepts_peers = accepts_peers;
    pthread_mutex_unlock(&gpus_lock);
}

static void release_context(struct gpu *gpu)
{
    gpu_push_context(gpu);
    if (gpu->kernels.module)
        cu.ModuleUnload(gpu->kernels.module);
    gpu->kernels = (struct kernels){0};
    gpu_pop_context();
    cu.DevicePrimaryCtxRelease(gpu->ordinal);
}

static bool is_transient_error(CUresult result)
{
    return result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_DEVICE_UNAVAILABLE ||
           (result >= CUDA_ERROR_MPS_CONNECTION_FAILED &&
            result <= CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED);
}

static br_status open_gpu(struct gpu *gpu)
{
    /* In exclusive-process mode the daemon's context would lock the trainer out. */
    if (!cuda_allows_several_processes(gpu->ordinal))
        return fail(BR_DEVICE,
                    "the compute mode of %s does not let the daemon and a trainer both use it; use "
                    "device=cpu, start MPS, or run nvidia-smi --compute-mode=DEFAULT",
                    gpu->device.name);
    /* By default a wait for the GPU spins, on a core that a worker needs. */
    CUresult result = cu.DevicePrimaryCtxSetFlags(gpu->ordinal, CU_CTX_SCHED_BLOCKING_SYNC);
    if (!result)
        result = cu.DevicePrimaryCtxRetain(&gpu->context, gpu->ordinal);
    /* If a GPU that has worked fails in any other way, only a new process may get it back. */
    if (gpu->was_opened && !is_transient_error(result))
        gpu_check_fatal(gpu, result, "open the GPU");
    if (result)
        return cuda_check(result, "open the GPU");
    gpu->was_opened = true;
    gpu_push_context(gpu);
    br_status status = gpu_check_result(gpu, kernels_load(&gpu->kernels), "load the kernels");
    gpu_pop_context();
    if (!status)
        status = completion_thread_start(gpu);
    if (status)
        release_context(gpu);
    else
        set_accepts_peers(gpu, true);
    return status;
}

/* An idle context holds memory, and under MPS it keeps other users off the GPU. */
static void release_reference(struct device *device)
{
    struct gpu *gpu = (struct gpu *)device;
    pthread_mutex_lock(&gpu->lock);
    if (--gpu->reference_count == 0) {
        set_accepts_peers(gpu, false);
        completion_thread_stop(gpu);
        release_context(gpu);
    }
    pthread_mutex_unlock(&gpu->lock);
}

/* The subscription that creates the arena has a reference, so the GPU is open. */
static br_status arena_create(struct arena *arena)
{
    struct gpu *gpu = (struct gpu *)arena->device;
    br_status status = BR_OK;
    pthread_mutex_lock(&gpu->lock);
    if (arena->has_images && gpu->image_arena_count == 0)
        status = staging_pool_create(gpu, &gpu->staging_pool);
    if (!status) {
        gpu->image_arena_count += arena->has_images;
        gpu->reference_count++;
        arena->state = gpu->staging_pool;
    }
    pthread_mutex_unlock(&gpu->lock);
    return status;
}

static void arena_destroy(struct arena *arena)
{
    struct gpu *gpu = (struct gpu *)arena->device;
    pthread_mutex_lock(&gpu->lock);
    if (arena->has_images && --gpu->image_arena_count == 0)
        staging_pool_destroy(gpu->staging_pool);
    pthread_mutex_unlock(&gpu->lock);
    release_reference(arena->device);
}

static const struct device_ops ops = {
    .release = release_reference,
    .arena_create = arena_create,
    .arena_destroy = arena_destroy,
    .segment_create = gpu_segment_create,
    .segment_destroy = gpu_segment_destroy,
    .event_create = gpu_event_create,
    .event_destroy = gpu_event_destroy,
    .event_done = gpu_event_done,
    .image_put = gpu_image_put,
    .image_zero = gpu_image_zero,
    .flush = staging_flush_slot,
    .seal = gpu_finalize_slot,
    .copy = gpu_copy_slot,
};

static void format_gpu_name(const uint8_t uuid[UUID_BYTES], char *name)
{
    name += sprintf(name, "GPU");
    for (int i = 0; i < UUID_BYTES; i++)
        name += sprintf(name, "%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "",
                        uuid[i]);
}

static br_status find_ordinal(struct gpu *gpu, const uint8_t uuid[UUID_BYTES])
{
    int count = 0;
    CUresult result = cu.DeviceGetCount(&count);
    for (int i = 0; !result && i < count; i++) {
        CUuuid found;
        result = cu.DeviceGet(&gpu->ordinal, i);
        if (!result)
            result = cu.DeviceGetUuid(&found, gpu->ordinal);
        if (!result && memcmp(found.bytes, uuid, UUID_BYTES) == 0)
            return BR_OK;
    }
    if (result)
        return cuda_check(result, "list the GPUs");
    return fail(BR_DEVICE,
                "the daemon cannot see %s, the trainer's GPU; start the daemon without "
                "CUDA_VISIBLE_DEVICES, and with access to every GPU",
                gpu->device.name);
}

/* With gpus_lock held. */
static br_status find_or_add_gpu(const uint8_t uuid[UUID_BYTES], struct gpu **found)
{
    struct gpu gpu = {.device = {.ops = &ops, .is_gpu = true, .fill_depth = FILL_DEPTH},
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    format_gpu_name(uuid, gpu.device.name);
    for (*found = SLIST_FIRST(&gpus); *found; *found = SLIST_NEXT(*found, link))
        if (strcmp((*found)->device.name, gpu.device.name) == 0)
            return BR_OK;
    br_status status = find_ordinal(&gpu, uuid);
    if (!status)
        status = cuda_check(cu.DeviceTotalMem(&gpu.device.memory_bytes, gpu.ordinal),
                            "ask for the GPU's memory");
    if (status)
        return status;
    *found = memcpy(must_calloc(1, sizeof gpu), &gpu, sizeof gpu);
    SLIST_INSERT_HEAD(&gpus, *found, link);
    return BR_OK;
}

br_status cuda_device(const uint8_t uuid[UUID_BYTES], struct device **device)
{
    br_status status = cuda_driver_load(NULL);
    if (status)
        return fail(status, "the daemon %s", status_message());
    struct gpu *gpu = NULL;
    pthread_mutex_lock(&gpus_lock);
    status = find_or_add_gpu(uuid, &gpu);
    pthread_mutex_unlock(&gpus_lock);
    if (status)
        return status;
    pthread_mutex_lock(&gpu->lock);
    status = gpu->reference_count ? BR_OK : open_gpu(gpu);
    gpu->reference_count += !status;
    pthread_mutex_unlock(&gpu->lock);
    *device = status ? NULL : &gpu->device;
    return status;
}
