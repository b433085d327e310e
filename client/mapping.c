/* Runs a device's blocking mapping operations, on the caller's thread or on a short-lived one. */
#include "client/mapping.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

struct queued_import {
    struct queued_import *next;
    Wire__Reply *reply;
};

/* Reallocates the slots, so no task may be running. */
static br_status reserve_slots(struct mapping *mapping, const Wire__Reply *reply)
{
    if (reply->body_case != WIRE__REPLY__BODY_SEGMENT)
        return BR_OK;
    uint32_t count = reply->segment->slots;
    struct mapped_slot *slots =
        reallocarray(mapping->slots, mapping->slot_count + count, sizeof *slots);
    if (!slots)
        return fail_memory("the ring's slots");
    memset(slots + mapping->slot_count, 0, count * sizeof *slots);
    mapping->slots = slots;
    mapping->slot_count += count;
    return BR_OK;
}

static br_status open_handles(struct mapping *mapping, const Wire__Reply *reply)
{
    if (reply->body_case == WIRE__REPLY__BODY_SUBSCRIBED)
        return mapping->device.ops->open(mapping, reply->subscribed);
    return mapping->device.ops->grow(mapping, reply->segment,
                                     mapping->slots + mapping->mapped_slot_count);
}

static void *run_import(void *argument)
{
    struct mapping *mapping = argument;
    failure_save(&mapping->task.result, open_handles(mapping, mapping->imports->reply));
    mapping->task.finished = true;
    return NULL;
}

static void *run_close(void *argument)
{
    struct mapping *mapping = argument;
    mapping->device.ops->close(mapping);
    mapping->task.finished = true;
    return NULL;
}

/* The thread blocks every signal. Returns pthread_create's result. */
static int start_task(struct mapping *mapping, void *(*run)(void *))
{
    sigset_t all_signals, caller_signals;
    sigfillset(&all_signals);
    mapping->task.finished = false;
    pthread_sigmask(SIG_SETMASK, &all_signals, &caller_signals);
    int error = pthread_create(&mapping->task.thread, NULL, run, mapping);
    pthread_sigmask(SIG_SETMASK, &caller_signals, NULL);
    mapping->task.active = !error;
    return error;
}

/* Returns false, without waiting, if a task is still running. */
static bool try_join_task(struct mapping_task *task)
{
    if (task->active && task->finished) {
        pthread_join(task->thread, NULL);
        task->active = false;
    }
    return !task->active;
}

static void pop_import(struct mapping *mapping)
{
    struct queued_import *import = mapping->imports;
    mapping->imports = import->next;
    wire__reply__free_unpacked(import->reply, NULL);
    free(import);
}

br_status mapping_import(struct mapping *mapping, const Wire__Reply *reply)
{
    br_status status = reserve_slots(mapping, reply);
    if (!status)
        status = open_handles(mapping, reply);
    if (!status)
        mapping->mapped_slot_count = mapping->slot_count;
    return status;
}

br_status mapping_queue_import(struct mapping *mapping, Wire__Reply **reply)
{
    struct queued_import **tail = &mapping->imports;
    while (*tail)
        tail = &(*tail)->next;
    *tail = calloc(1, sizeof **tail);
    if (!*tail)
        return fail_memory("the ring's IPC handles");
    (*tail)->reply = *reply;
    *reply = NULL;
    return BR_OK;
}

br_status mapping_poll_imports(struct mapping *mapping, bool *progressed)
{
    if (mapping->task.active) {
        if (!try_join_task(&mapping->task))
            return BR_OK;
        if (mapping->task.result.status)
            return failure_raise(&mapping->task.result);
        pop_import(mapping);
        mapping->mapped_slot_count = mapping->slot_count;
        *progressed = true;
    }
    if (!mapping->imports)
        return BR_OK;
    br_status status = reserve_slots(mapping, mapping->imports->reply);
    if (status)
        return status;
    int error = start_task(mapping, run_import);
    if (error)
        return fail(BR_SYSTEM, "cannot start a thread to map the ring: %s", strerror(error));
    return BR_OK;
}

bool mapping_try_close(struct mapping *mapping, bool in_background)
{
    if (!try_join_task(&mapping->task))
        return false;
    if (!mapping->close_started) {
        if (!mapping->device.ops->is_drained(mapping))
            return false;
        mapping->close_started = true;
        if (in_background && start_task(mapping, run_close) == 0)
            return false;
        mapping->device.ops->close(mapping);
    }
    while (mapping->imports)
        pop_import(mapping);
    free(mapping->slots);
    return true;
}
