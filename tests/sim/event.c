/* An event's state is in the panel of the process that created it, which importers map. */
#include "tests/sim/driver.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>

enum { HANDLE_MAGIC = 0x45564e54 };

struct CUevent_st {
    LIST_ENTRY(CUevent_st) link;
    CUcontext context;
    unsigned flags;
    struct panel *home;
    struct event_state *state;
    unsigned generation;
    atomic_bool exported;
    atomic_int references;  /* the handle, and each queued record or wait */
    atomic_uint own_record; /* the latest that was made through this copy */
};

struct event_handle {
    uint32_t magic, index, generation;
    int32_t process, file;
};

struct mark {
    CUevent event;
    unsigned record;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, CUevent_st) events;
static atomic_bool taken[PANEL_EVENTS];

static CUevent event_add(CUcontext context, unsigned flags, struct panel *home, unsigned index)
{
    CUevent event = zeroed(sizeof *event);
    event->context = context;
    event->flags = flags;
    event->home = home;
    event->state = &home->events[index];
    event->generation = event->state->generation;
    event->references = 1;
    panel->event_count++;
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&events, event, link);
    pthread_mutex_unlock(&lock);
    return event;
}

static void event_drop(CUevent event)
{
    if (--event->references)
        return;
    if (event->home == panel)
        taken[event->state - panel->events] = false;
    else
        munmap(event->home, sizeof *event->home);
    free(event);
}

static void event_require_home(const char *call, CUevent event)
{
    if (event->home != panel && event->state->generation != event->generation)
        sim_abort("%s on an event that its exporter has destroyed", call);
}

static void event_require(const char *call, CUevent event)
{
    CUevent known;
    pthread_mutex_lock(&lock);
    for (known = LIST_FIRST(&events); known && known != event;)
        known = LIST_NEXT(known, link);
    pthread_mutex_unlock(&lock);
    if (!known)
        sim_abort("%s on an event that does not exist", call);
    event_require_home(call, event);
}

static CUresult event_enter(const char *call, CUevent event)
{
    CUcontext context;
    CUresult result = context_enter(call, &context);
    if (result)
        return result;
    event_require(call, event);
    if (event->context != context)
        return refuse(CUDA_ERROR_INVALID_HANDLE, "%s on an event of another context", call);
    return CUDA_SUCCESS;
}

static atomic_uint *record_word(CUevent event, unsigned record)
{
    return &event->state->completed[record % EVENT_HISTORY];
}

static bool record_pending(CUevent event, unsigned record)
{
    return *record_word(event, record) < record;
}

static void record_await(CUevent event, unsigned record)
{
    for (unsigned seen; !panel->error; word_wait(record_word(event, record), seen)) {
        event_require_home("a wait", event);
        seen = *record_word(event, record);
        if (seen >= record)
            return;
    }
}

static void wait_run(void *argument)
{
    struct mark *mark = argument;
    record_await(mark->event, mark->record);
    event_drop(mark->event);
}

static void record_run(void *argument)
{
    struct mark *mark = argument;
    event_require_home("a queued record", mark->event);
    if (!panel->error && record_pending(mark->event, mark->record)) {
        *record_word(mark->event, mark->record) = mark->record;
        word_wake(record_word(mark->event, mark->record));
    }
    event_drop(mark->event);
}

static CUresult mark_queue(const char *call, CUstream stream, void (*run)(void *), struct mark mark)
{
    mark.event->references++;
    CUresult result = stream_queue_marker(call, stream, run, &mark, sizeof mark);
    if (result)
        event_drop(mark.event);
    return result;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    CUcontext context;
    CUresult result = context_enter(__func__, &context);
    if (result)
        return result;
    if (flags & CU_EVENT_INTERPROCESS && !(flags & CU_EVENT_DISABLE_TIMING))
        return refuse(CUDA_ERROR_INVALID_VALUE, "an interprocess event must disable timing");
    sim_count(__func__, SIM_ALLOCATES);
    for (unsigned i = 0; i < PANEL_EVENTS; i++) {
        if (!atomic_exchange(&taken[i], true)) {
            struct event_state *state = &panel->events[i];
            state->latest = 0;
            for (int k = 0; k < EVENT_HISTORY; k++)
                state->completed[k] = 0;
            *event = event_add(context, flags, panel, i);
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuEventDestroy(CUevent event)
{
    CUresult result = event_enter(__func__, event);
    if (result)
        return result;
    if (event->home != panel || event->exported) {
        sim_count(__func__, SIM_BLOCKS);
        if (record_pending(event, event->own_record))
            sim_abort("an IPC event was destroyed before this process's record of it completed");
    }
    if (event->home == panel)
        event->state->generation++;
    panel->event_count--;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(event, link);
    pthread_mutex_unlock(&lock);
    event_drop(event);
    return CUDA_SUCCESS;
}

/* The events stay listed, so that their handles are refused. */
void events_destroy_all(CUcontext context)
{
    pthread_mutex_lock(&lock);
    CUevent event;
    LIST_FOREACH (event, &events, link) {
        if (event->context != context)
            continue;
        if (event->home == panel)
            event->state->generation++;
        panel->event_count--;
    }
    pthread_mutex_unlock(&lock);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    CUresult result = event_enter(__func__, event);
    if (result || (result = stream_check(__func__, stream)))
        return result;
    struct event_state *state = event->state;
    if (record_pending(event, state->latest) && kill(state->recorder, 0))
        sim_abort("an event was recorded again whose last recorder died before it completed");
    state->recorder = getpid();
    unsigned record = ++state->latest;
    event->own_record = record;
    return mark_queue(__func__, stream, record_run, (struct mark){event, record});
}

/* The one call that takes an event of any context. */
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    CUresult result = flags ? CUDA_ERROR_INVALID_VALUE : stream_check(__func__, stream);
    if (result)
        return result;
    event_require(__func__, event);
    if (event->context->destroyed)
        return refuse(CUDA_ERROR_INVALID_HANDLE, "%s on an event of a destroyed context", __func__);
    /* A wait for what has completed leaves nothing queued that would still need the event. */
    unsigned record = event->state->latest;
    if (!record_pending(event, record))
        return CUDA_SUCCESS;
    return mark_queue(__func__, stream, wait_run, (struct mark){event, record});
}

CUresult cuEventQuery(CUevent event)
{
    CUresult result = event_enter(__func__, event);
    if (result || !record_pending(event, event->state->latest))
        return result;
    panel->queries_pending++;
    return CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
    CUresult result = event_enter(__func__, event);
    if (result)
        return result;
    sim_count(__func__, SIM_BLOCKS);
    record_await(event, event->state->latest);
    return panel->error;
}

CUresult cuIpcGetEventHandle(CUipcEventHandle *handle, CUevent event)
{
    CUresult result = event_enter(__func__, event);
    if (result)
        return result;
    if (!(event->flags & CU_EVENT_INTERPROCESS) || event->home != panel)
        return refuse(CUDA_ERROR_INVALID_HANDLE, "only one's own interprocess event has a handle");
    event->exported = true;
    struct event_handle fields = {HANDLE_MAGIC, event->state - panel->events, event->generation,
                                  getpid(), panel_file};
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &fields, sizeof fields);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle handle)
{
    CUcontext context;
    CUresult result = context_enter(__func__, &context);
    if (result)
        return result;
    sim_count(__func__, SIM_ALLOCATES);
    gate_pass(SIM_IPC_CALLS);
    struct event_handle fields;
    memcpy(&fields, &handle, sizeof fields);
    if (fields.magic != HANDLE_MAGIC || fields.index >= PANEL_EVENTS)
        return refuse(CUDA_ERROR_INVALID_VALUE, "that is not an event's handle");
    if (fields.process == getpid())
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "an event was opened by its exporter");
    int file = shared_file_open(fields.process, fields.file, PANEL_NAME);
    if (file < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    struct panel *home = mmap(NULL, sizeof *home, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (home == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (home->events[fields.index].generation != fields.generation)
        sim_abort("an event was opened that its exporter has destroyed");
    *event =
        event_add(context, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING, home, fields.index);
    return CUDA_SUCCESS;
}
