/* One thread for each GPU queues the last step of every fill, and watches the ready events. Each
 * slot has its own stream and none is waited for, so a slow one holds up no other. */
#include "daemon/device/cuda/gpu.h"
#include "daemon/log.h"

#include <stdlib.h>

#define POLL_INTERVAL_MIN_NS (NS_PER_MS / 50)
#define POLL_INTERVAL_MAX_NS NS_PER_MS

STAILQ_HEAD(slot_list, gpu_slot);

struct completion_thread {
    const struct gpu *gpu;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct slot_list requests;
    bool is_stopping;
};

static void queue_last_step(const struct gpu *gpu, const struct gpu_slot *slot)
{
    const struct arena *arena = slot->memory->arena;
    CUresult result =
        slot->from
            ? cu.MemcpyPeerAsync(slot->address, gpu->context, get_slot_address(slot->from),
                                 get_slot_gpu(slot->from)->context, arena->slot_bytes, slot->stream)
            : cu.MemcpyHtoDAsync(slot->address, slot->memory->host, arena->host_bytes,
                                 slot->stream);
    gpu_check_fatal(gpu, result, "copy a batch into its slot");
    gpu_check_fatal(gpu, cu.EventRecord(slot->ready, slot->stream), "record a ready event");
}

/* Leaves in `slots` those that are not ready. */
static void report_ready(const struct gpu *gpu, struct slot_list *slots)
{
    struct slot_list pending = STAILQ_HEAD_INITIALIZER(pending);
    for (struct gpu_slot *slot; (slot = STAILQ_FIRST(slots));) {
        STAILQ_REMOVE_HEAD(slots, link);
        CUresult result = cu.EventQuery(slot->ready);
        if (result == CUDA_ERROR_NOT_READY) {
            STAILQ_INSERT_TAIL(&pending, slot, link);
        } else {
            gpu_check_fatal(gpu, result, "finish a batch");
            gpu_end_work();
            fill_done(slot->fill);
        }
    }
    STAILQ_CONCAT(slots, &pending);
}

/* A `timeout_ns` of 0 is no limit. Returns false when the thread is to stop. */
static bool wait_for_requests(struct completion_thread *self, int64_t timeout_ns,
                              struct slot_list *requests)
{
    int64_t deadline_ns = clock_now_ns() + timeout_ns;
    pthread_mutex_lock(&self->lock);
    bool is_idle = STAILQ_EMPTY(&self->requests) && !self->is_stopping;
    if (is_idle && timeout_ns)
        pthread_cond_clockwait(&self->changed, &self->lock, CLOCK_MONOTONIC,
                               &(struct timespec){deadline_ns / NS_PER_S, deadline_ns % NS_PER_S});
    else if (is_idle)
        pthread_cond_wait(&self->changed, &self->lock);
    STAILQ_CONCAT(requests, &self->requests);
    bool is_running = !self->is_stopping;
    pthread_mutex_unlock(&self->lock);
    return is_running;
}

static void *run_completion_thread(void *argument)
{
    struct completion_thread *self = argument;
    struct slot_list requests = STAILQ_HEAD_INITIALIZER(requests);
    struct slot_list queued = STAILQ_HEAD_INITIALIZER(queued);
    pthread_setname_np(pthread_self(), "br-completion");
    gpu_push_context(self->gpu);
    for (int64_t interval_ns = 0;
         wait_for_requests(self, STAILQ_EMPTY(&queued) ? 0 : interval_ns, &requests);) {
        interval_ns = STAILQ_EMPTY(&requests) ? MIN(interval_ns * 3 / 2, POLL_INTERVAL_MAX_NS)
                                              : POLL_INTERVAL_MIN_NS;
        for (struct gpu_slot *slot; (slot = STAILQ_FIRST(&requests)) && gpu_try_begin_work();) {
            STAILQ_REMOVE_HEAD(&requests, link);
            queue_last_step(self->gpu, slot);
            STAILQ_INSERT_TAIL(&queued, slot, link);
        }
        report_ready(self->gpu, &queued);
    }
    gpu_pop_context();
    return NULL;
}

br_status completion_thread_start(struct gpu *gpu)
{
    struct completion_thread *self = must_calloc(1, sizeof *self);
    *self = (struct completion_thread){.gpu = gpu,
                                       .lock = PTHREAD_MUTEX_INITIALIZER,
                                       .changed = PTHREAD_COND_INITIALIZER,
                                       .requests = STAILQ_HEAD_INITIALIZER(self->requests)};
    br_status status = gpu_start_thread(&self->thread, run_completion_thread, self);
    if (status)
        free(self);
    else
        gpu->completion_thread = self;
    return status;
}

void completion_thread_stop(struct gpu *gpu)
{
    struct completion_thread *self = gpu->completion_thread;
    pthread_mutex_lock(&self->lock);
    self->is_stopping = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    free(self);
}

void gpu_copy_slot(struct slot_memory *slot, const struct slot_memory *from, struct fill *fill)
{
    struct completion_thread *self = get_slot_gpu(slot)->completion_thread;
    struct gpu_slot *request = slot->state;
    request->from = from;
    request->fill = fill;
    pthread_mutex_lock(&self->lock);
    STAILQ_INSERT_TAIL(&self->requests, request, link);
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

void gpu_finalize_slot(struct slot_memory *slot, struct fill *fill)
{
    gpu_copy_slot(slot, NULL, fill);
}
