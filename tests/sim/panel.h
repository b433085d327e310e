/* The part of a process's simulated driver that other processes reach. It is a memfd, opened
 * through /proc, so nothing outlives its users; and it has no lock that a killed process could
 * keep.
 */
#pragma once

#include "tests/sim/sim.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define PANEL_NAME "cuda-sim-panel"
#define GATE_OPEN UINT32_MAX

enum { PANEL_THREADS = 1024, PANEL_EVENTS = 16384, EVENT_HISTORY = 32 };

struct gate {
    atomic_uint started, limit, waiting;
};

struct thread_calls {
    atomic_int thread; /* 0 if the entry is free */
    atomic_uint blocking, allocating;
    char latest[40];
};

/* Records are numbered from 1. They may complete out of order, being on different streams. */
struct event_state {
    atomic_uint generation; /* changes when the creator destroys the event */
    atomic_uint latest;
    atomic_int recorder;
    atomic_uint completed[EVENT_HISTORY]; /* by number % EVENT_HISTORY */
};

struct panel {
    atomic_int error;
    struct gate gates[SIM_WORK_KINDS];
    _Atomic uint64_t device_bytes, pinned_bytes, imported_bytes;
    atomic_uint context_count, event_count, stream_count, queries_pending, spins;
    struct thread_calls threads[PANEL_THREADS];
    struct event_state events[PANEL_EVENTS];
};

/* Also returns after a short while, so that the caller notices an injected error. */
static inline void word_wait(atomic_uint *word, unsigned seen)
{
    syscall(SYS_futex, word, FUTEX_WAIT, seen, &(struct timespec){.tv_nsec = 50000000}, NULL, 0);
}

static inline void word_wake(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
