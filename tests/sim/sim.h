/* What a test can do to the simulated driver, in its own process or in another. Link `sim_control`.
 * A process can be named once it has called cuInit. Misuse, or a wait of over 30 s, aborts. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* SIM_IPC_CALLS are the calls that open or close an IPC handle: a hold blocks the calling thread.
 */
enum sim_work { SIM_KERNELS, SIM_COPIES, SIM_PEER_COPIES, SIM_IPC_CALLS, SIM_WORK_KINDS };

/* Work queued on `stream` after the hold waits for the resume. The stream's context must be
 * current. */
void sim_stream_hold(void *stream);
void sim_stream_resume(void *stream);

/* Lets `more` further pieces of that work start in the process, and holds the rest, with whatever
 * follows them on their streams. */
void sim_hold(pid_t process, enum sim_work work, uint32_t more);
void sim_resume(pid_t process, enum sim_work work);
/* Returns once some stream has reached the hold. */
void sim_await_held(pid_t process, enum sim_work work);

/* From now on queued work is dropped, and every call that needs a context returns this CUresult. */
void sim_inject(pid_t process, int error);

struct sim_calls {
    uint32_t blocking, allocating;
    char latest[40]; /* the latest such call's name */
};

/* Of one live thread. A process's main thread has the process's id. */
struct sim_calls sim_calls_of(pid_t process, pid_t thread);

struct sim_usage {
    uint64_t device_bytes, pinned_bytes, imported_bytes;
    uint32_t context_count; /* primary contexts that are retained: at most one for each GPU */
    uint32_t events, streams;
    uint32_t queries_pending; /* calls of cuEventQuery that said "not ready" */
    uint32_t spins;           /* waits for a stream that would have kept a core busy */
    uint32_t started[SIM_WORK_KINDS];
    uint32_t held[SIM_WORK_KINDS]; /* streams that wait at the hold */
};

struct sim_usage sim_usage_of(pid_t process);
