/* A stream is a queue and a thread that works through it. */
#include "tests/sim/driver.h"

#include <signal.h>
#include <stdalign.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum { MARKER = SIM_WORK_KINDS };

struct task {
    STAILQ_ENTRY(task) link;
    uint64_t ticket; /* the order of queueing, over all streams */
    int work;        /* a sim_work, or MARKER */
    void (*run)(void *argument);
    alignas(max_align_t) char argument[];
};

struct CUstream_st {
    LIST_ENTRY(CUstream_st) link;
    STAILQ_HEAD(, task) tasks; /* the first stays there until it has run */
    CUcontext context;
    CUstream handle;      /* itself, or a default stream's constant; NULL once destroyed */
    pid_t thread;         /* whose per-thread default stream it is */
    bool follows_legacy;  /* and the legacy stream follows it */
    uint64_t held_ticket; /* later tasks wait; 0 if not held */
    bool capturing, capture_invalidated;
    CUstreamCaptureMode capture_mode;
    pid_t capture_thread;
    unsigned delay_seed;
    long delay_us;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, CUstream_st) streams;
static uint64_t last_ticket = 1;
static atomic_int capture_count;
static _Thread_local CUstreamCaptureMode thread_capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static bool stream_reached(CUstream stream, uint64_t ticket)
{
    return STAILQ_EMPTY(&stream->tasks) || STAILQ_FIRST(&stream->tasks)->ticket > ticket;
}

/* Whether the streams that this one implicitly follows have done their work up to the ticket. */
static bool others_reached(CUstream stream, uint64_t ticket)
{
    CUstream other;
    LIST_FOREACH (other, &streams, link) {
        bool follows = stream->handle == CU_STREAM_LEGACY
                           ? other->follows_legacy
                           : stream->follows_legacy && other->handle == CU_STREAM_LEGACY;
        if (follows && other->context == stream->context && !stream_reached(other, ticket))
            return false;
    }
    return true;
}

static bool stream_done(CUstream stream, uint64_t ticket)
{
    return stream_reached(stream, ticket) &&
           (stream->handle != CU_STREAM_LEGACY || others_reached(stream, ticket));
}

void gate_pass(enum sim_work work)
{
    struct gate *gate = &panel->gates[work];
    while (!panel->error) {
        unsigned limit = gate->limit, started = gate->started;
        if (started >= limit) {
            gate->waiting++;
            word_wake(&gate->waiting);
            while (gate->limit == limit && !panel->error)
                word_wait(&gate->limit, limit);
            gate->waiting--;
        } else if (atomic_compare_exchange_strong(&gate->started, &started, started + 1)) {
            return;
        }
    }
}

static void task_run(CUstream stream, struct task *task)
{
    if (stream->delay_us)
        usleep(rand_r(&stream->delay_seed) % stream->delay_us);
    if (task->work != MARKER)
        gate_pass(task->work);
    if (task->work == MARKER || !panel->error)
        task->run(task->argument);
}

static void *stream_main(void *argument)
{
    CUstream stream = argument;
    pthread_setname_np(pthread_self(), "sim-stream");
    pthread_mutex_lock(&lock);
    for (struct task *task; (task = STAILQ_FIRST(&stream->tasks)) ||
                            (stream->handle && !stream->context->destroyed);) {
        if (!task || (stream->held_ticket && task->ticket > stream->held_ticket) ||
            !others_reached(stream, task->ticket)) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        pthread_mutex_unlock(&lock);
        task_run(stream, task);
        pthread_mutex_lock(&lock);
        STAILQ_REMOVE_HEAD(&stream->tasks, link);
        free(task);
        pthread_cond_broadcast(&changed);
    }
    /* A stream that was destroyed with its context stays listed, so that its handle is refused. */
    if (stream->handle != stream) {
        LIST_REMOVE(stream, link);
        free(stream);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* `constant` is NULL but for a default stream. The caller has the lock. */
static CUstream stream_create(CUcontext context, CUstream constant, bool follows_legacy)
{
    CUstream stream = zeroed(sizeof *stream);
    long seed = sim_setting("BATCHRING_SIM_SEED", 0);
    *stream = (struct CUstream_st){
        .context = context,
        .handle = constant ? constant : stream,
        .thread = constant == CU_STREAM_PER_THREAD ? gettid() : 0,
        .follows_legacy = follows_legacy,
        .delay_seed = seed * 7919 + ++last_ticket,
        .delay_us = seed ? sim_setting("BATCHRING_SIM_DELAY_US", 2000) : 0,
    };
    STAILQ_INIT(&stream->tasks);
    LIST_INSERT_HEAD(&streams, stream, link);

    /* The program's signals are not for this thread, but its own faults are. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, stream_main, stream) || pthread_detach(thread))
        sim_abort("cannot start a stream's thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return stream;
}

static CUstream stream_find(const char *call, CUcontext context, CUstream handle)
{
    handle = handle ? handle : CU_STREAM_LEGACY;
    bool is_default = handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
    CUstream stream;
    LIST_FOREACH (stream, &streams, link) {
        if (stream->handle == handle && (!is_default || stream->context == context) &&
            (!stream->thread || stream->thread == gettid()))
            return stream;
    }
    if (!is_default)
        sim_abort("%s on a stream that does not exist", call);
    return stream_create(context, handle, handle == CU_STREAM_PER_THREAD);
}

/* Turns a handle into its stream. Takes the lock if it succeeds. */
static CUresult stream_enter(const char *call, CUstream *stream)
{
    CUcontext context;
    CUresult result = context_enter(call, &context);
    if (result)
        return result;
    pthread_mutex_lock(&lock);
    *stream = stream_find(call, context, *stream);
    if ((*stream)->context == context)
        return CUDA_SUCCESS;
    pthread_mutex_unlock(&lock);
    return refuse(CUDA_ERROR_INVALID_HANDLE, "%s on a stream of another context", call);
}

static void stream_leave_changed(void)
{
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

CUresult stream_check(const char *call, CUstream stream)
{
    CUresult result = stream_enter(call, &stream);
    if (!result)
        pthread_mutex_unlock(&lock);
    return result;
}

/* For the legacy stream, a blocking stream that is being captured; otherwise NULL. */
static CUstream find_implicit_capture(CUstream stream)
{
    if (stream->handle != CU_STREAM_LEGACY)
        return NULL;
    CUstream other;
    LIST_FOREACH (other, &streams, link) {
        if (other->capturing && other->follows_legacy && other->context == stream->context)
            break;
    }
    return other;
}

static CUresult stream_queue(const char *call, CUstream stream, int work, void (*run)(void *),
                             const void *argument, size_t bytes)
{
    CUresult result = stream_enter(call, &stream);
    if (result)
        return result;
    if (stream->capturing)
        sim_abort("%s on a stream that is being captured: graphs are not simulated", call);
    CUstream captured = find_implicit_capture(stream);
    if (captured) {
        captured->capture_invalidated = true;
        pthread_mutex_unlock(&lock);
        return refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                      "%s on the legacy stream invalidated a graph capture", call);
    }
    struct task *task = zeroed(sizeof *task + bytes);
    *task = (struct task){.ticket = ++last_ticket, .work = work, .run = run};
    memcpy(task->argument, argument, bytes);
    STAILQ_INSERT_TAIL(&stream->tasks, task, link);
    stream_leave_changed();
    return CUDA_SUCCESS;
}

CUresult sim_stream_queue(CUstream stream, enum sim_work work, void (*run)(void *argument),
                          const void *argument, size_t bytes)
{
    return stream_queue("queueing work", stream, work, run, argument, bytes);
}

CUresult stream_queue_marker(const char *call, CUstream stream, void (*run)(void *argument),
                             const void *argument, size_t bytes)
{
    return stream_queue(call, stream, MARKER, run, argument, bytes);
}

void streams_end_thread(void)
{
    pthread_mutex_lock(&lock);
    CUstream stream;
    LIST_FOREACH (stream, &streams, link) {
        if (stream->thread == gettid())
            stream->handle = NULL;
    }
    stream_leave_changed();
}

static bool context_has_queued_work(CUcontext context)
{
    CUstream stream;
    LIST_FOREACH (stream, &streams, link) {
        if (stream->context == context && !STAILQ_EMPTY(&stream->tasks))
            return true;
    }
    return false;
}

void streams_destroy_all(CUcontext context)
{
    pthread_mutex_lock(&lock);
    while (context_has_queued_work(context))
        pthread_cond_wait(&changed, &lock);
    context->destroyed = true;
    CUstream stream;
    LIST_FOREACH (stream, &streams, link) {
        if (stream->context == context && stream->handle == stream)
            panel->stream_count--;
    }
    stream_leave_changed();
}

/* control.c finds these two by name. */
void sim_driver_hold(CUstream stream);
void sim_driver_resume(CUstream stream);

void sim_driver_hold(CUstream stream)
{
    if (stream_enter(__func__, &stream))
        sim_abort("cannot hold the stream");
    stream->held_ticket = last_ticket;
    stream_leave_changed();
}

void sim_driver_resume(CUstream stream)
{
    if (stream_enter(__func__, &stream))
        sim_abort("cannot resume the stream");
    stream->held_ticket = 0;
    stream_leave_changed();
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    CUcontext context;
    CUresult result = context_enter(__func__, &context);
    if (result)
        return result;
    sim_count(__func__, SIM_ALLOCATES);
    panel->stream_count++;
    pthread_mutex_lock(&lock);
    *stream = stream_create(context, NULL, !(flags & CU_STREAM_NON_BLOCKING));
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    CUresult result = stream_enter(__func__, &stream);
    if (result)
        return result;
    if (stream->handle != stream)
        sim_abort("a default stream was destroyed");
    stream->handle = NULL;
    panel->stream_count--;
    stream_leave_changed();
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
    CUresult result = stream_enter(__func__, &stream);
    if (result)
        return result;
    bool done = stream_done(stream, last_ticket);
    pthread_mutex_unlock(&lock);
    return done ? (CUresult)panel->error : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    CUresult result = stream_enter(__func__, &stream);
    if (result)
        return result;
    sim_count(__func__, SIM_BLOCKS);
    panel->spins += !stream->context->sleeps;
    for (uint64_t ticket = last_ticket; !stream_done(stream, ticket);)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    return panel->error;
}

/* NVIDIA publishes no list, so this one has every call that allocates, maps or frees memory, or
 * that waits for or polls the GPU. */
static bool call_is_unsafe(const char *call)
{
    static const char *const prefixes[] = {
        "cuMemAlloc",         "cuMemHostAlloc", "cuMemFree",           "cuIpcOpen",
        "cuIpcClose",         "cuStreamQuery",  "cuStreamSynchronize", "cuEventQuery",
        "cuEventSynchronize", "cuModuleLoad",   "cuModuleUnload"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(call, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static bool capture_restricts_caller(CUstream stream)
{
    if (!stream->capturing || thread_capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (stream->capture_thread == gettid())
        return stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_check_call(const char *call)
{
    if (!capture_count || !call_is_unsafe(call))
        return CUDA_SUCCESS;
    bool prohibited = false;
    pthread_mutex_lock(&lock);
    CUstream stream;
    LIST_FOREACH (stream, &streams, link) {
        if (capture_restricts_caller(stream))
            stream->capture_invalidated = prohibited = true;
    }
    pthread_mutex_unlock(&lock);
    if (prohibited)
        return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "%s invalidated a graph capture",
                      call);
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode previous = thread_capture_mode;
    thread_capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    CUresult result = stream_enter(__func__, &stream);
    if (result)
        return result;
    stream->capturing = true;
    stream->capture_invalidated = false;
    stream->capture_mode = mode;
    stream->capture_thread = gettid();
    capture_count++;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    *graph = NULL;
    CUresult result = stream_enter(__func__, &stream);
    if (result)
        return result;
    capture_count -= stream->capturing;
    stream->capturing = false;
    result = stream->capture_invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    CUresult result = stream_enter(__func__, &stream);
    if (result)
        return result;
    *status = !stream->capturing            ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture_invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                            : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    result = find_implicit_capture(stream) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS;
    pthread_mutex_unlock(&lock);
    return result;
}
