/* Shared by the files of the simulated libcuda. */
#pragma once

#include "common/base.h"
#include "tests/sim/panel.h"

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>

enum { MAX_GPUS = 8 };

/* A GPU's primary context; there is no other kind. A destroyed context stays allocated and the next
 * retain returns a new one, so handles from before are refused as another context's. */
struct CUctx_st {
    CUcontext previous; /* the same GPU's last destroyed context, or NULL */
    int gpu;            /* before CUDA_VISIBLE_DEVICES, so the same in every process */
    CUdevice ordinal;
    atomic_int retained;
    atomic_bool destroyed;
    atomic_bool sleeps; /* rather than spins, in a wait for a stream */
    atomic_uint peers;  /* a bit for each ordinal that it has enabled access to */
    _Atomic uint64_t used_bytes;
};

/* Set by cuInit. */
extern struct panel *panel;
extern int panel_file;
extern size_t gpu_bytes;

/* Prints why a call is wrong, and returns `error`. */
CUresult refuse(CUresult error, const char *format, ...) PRINTF(2, 3);

/* How every call that needs a context starts. */
CUresult context_enter(const char *call, CUcontext *context);

/* Aborts if there is no memory. */
void *zeroed(size_t bytes);

/* A memfd, and the same opened from another process: -1 if `file` there is gone or has another
 * name.
 */
int shared_file_create(const char *name, size_t bytes);
int shared_file_open(pid_t process, int file, const char *name);

/* Blocks the calling thread while that kind of work is held. */
void gate_pass(enum sim_work work);

/* Work that no gate holds: records and waits. `run` is called even after an injected error. */
CUresult stream_queue_marker(const char *call, CUstream stream, void (*run)(void *argument),
                             const void *argument, size_t bytes);
CUresult stream_check(const char *call, CUstream stream);
/* If a graph capture prohibits `call` on this thread, invalidates that capture and fails. */
CUresult capture_check_call(const char *call);
/* Destroys the calling thread's per-thread default streams. */
void streams_end_thread(void);

/* The steps of destroying a context, in order. The first waits for the context's queued work. */
void streams_destroy_all(CUcontext context);
void events_destroy_all(CUcontext context);
void memory_free_all(CUcontext context);

/* Whose a device range is. Aborts as sim_device_reach does. */
CUcontext memory_context(CUdeviceptr address, size_t bytes);

/* Between the two, the context's device pointers can be dereferenced. */
void memory_expose(CUcontext context);
void memory_hide(CUcontext context);

/* Prints the message and aborts: for what the real thing leaves undefined. */
__attribute__((noreturn)) void sim_abort(const char *format, ...) PRINTF(1, 2);

/* The number in the environment variable, if it is set. */
long sim_setting(const char *variable, long otherwise);

/* Fails as a driver call would: after fork, with no context, or after an injected error. */
CUresult sim_context_check(const char *call);

/* Charges the calling thread with a call that may block, or that allocates (and so may block). */
enum sim_cost { SIM_BLOCKS, SIM_ALLOCATES };
void sim_count(const char *call, enum sim_cost cost);

/* Queues `run`, which gets a copy of `argument` on the stream's thread. It never runs after an
 * injected error. */
CUresult sim_stream_queue(CUstream stream, enum sim_work work, void (*run)(void *argument),
                          const void *argument, size_t bytes);

/* Where the host can reach a device range. Aborts unless the range is within one allocation. */
void *sim_device_reach(CUdeviceptr address, size_t bytes);

/* Whether the range is within one allocation of cuMemHostAlloc. */
bool sim_host_is_pinned(const void *address, size_t bytes);
