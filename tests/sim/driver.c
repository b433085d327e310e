/* Start-up, threads, devices and contexts. */
#include "tests/sim/driver.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MAX_PUSHES = 16 };

struct thread {
    CUcontext stack[MAX_PUSHES];
    int depth;
    struct thread_calls *calls;
};

struct panel *panel;
int panel_file;
size_t gpu_bytes;

static _Atomic(CUcontext) contexts[MAX_GPUS]; /* by ordinal */
static pthread_mutex_t retain_lock = PTHREAD_MUTEX_INITIALIZER;
static int visible_count;
static atomic_bool started, forked;
static pthread_key_t thread_key;

static void say(const char *format, va_list arguments)
{
    char message[400];
    vsnprintf(message, sizeof message, format, arguments);
    dprintf(STDERR_FILENO, "simulated CUDA, process %d: %s\n", getpid(), message);
}

void sim_abort(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    abort();
}

CUresult refuse(CUresult error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    return error;
}

long sim_setting(const char *variable, long otherwise)
{
    const char *value = getenv(variable);
    if (!value)
        return otherwise;
    char *end;
    long number = strtol(value, &end, 10);
    if (end == value || *end || number < 0)
        sim_abort("%s is not a count", variable);
    return number;
}

void *zeroed(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        sim_abort("the host is out of memory");
    return memory;
}

int shared_file_create(const char *name, size_t bytes)
{
    int file = memfd_create(name, MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, (off_t)bytes))
        sim_abort("cannot create %s: %m", name);
    return file;
}

int shared_file_open(pid_t process, int file, const char *name)
{
    char path[64], target[64] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/%d", process, file);
    if (readlink(path, target, sizeof target - 1) < 0 || !strstr(target, name))
        return -1;
    return open(path, O_RDWR | O_CLOEXEC);
}

static void thread_end(void *argument)
{
    struct thread *thread = argument;
    if (!forked) {
        streams_end_thread();
        thread->calls->blocking = thread->calls->allocating = 0;
        thread->calls->thread = 0;
    }
    free(thread);
}

static struct thread *thread_get(void)
{
    struct thread *thread = pthread_getspecific(thread_key);
    if (thread)
        return thread;
    thread = zeroed(sizeof *thread);
    pthread_setspecific(thread_key, thread);
    for (int i = 0; i < PANEL_THREADS; i++) {
        thread->calls = &panel->threads[i];
        if (atomic_compare_exchange_strong(&thread->calls->thread, &(int){0}, gettid()))
            return thread;
    }
    sim_abort("more than %d threads use CUDA", PANEL_THREADS);
}

void sim_count(const char *call, enum sim_cost cost)
{
    struct thread_calls *calls = thread_get()->calls;
    snprintf(calls->latest, sizeof calls->latest, "%s", call);
    atomic_fetch_add(cost == SIM_BLOCKS ? &calls->blocking : &calls->allocating, 1);
}

/* An entry of CUDA_VISIBLE_DEVICES is an index or the start of a UUID. */
static int gpu_named(const char *entry, int count)
{
    for (int gpu = 0; gpu < count; gpu++) {
        char index[16], uuid[64];
        snprintf(index, sizeof index, "%d", gpu);
        snprintf(uuid, sizeof uuid, "GPU-%02x515151-5151-5151-5151-515151515151", 0xa0 + gpu);
        if (!strcmp(entry, index) || (strlen(entry) > 5 && !strncmp(entry, uuid, strlen(entry))))
            return gpu;
    }
    return -1;
}

static void context_create(CUdevice ordinal, int gpu)
{
    CUcontext context = zeroed(sizeof *context);
    context->previous = contexts[ordinal];
    context->gpu = gpu;
    context->ordinal = ordinal;
    contexts[ordinal] = context;
}

static void context_destroy(CUcontext context)
{
    streams_destroy_all(context);
    events_destroy_all(context);
    memory_free_all(context);
    for (int ordinal = 0; ordinal < visible_count; ordinal++)
        contexts[ordinal]->peers &= ~(1U << context->ordinal);
    context_create(context->ordinal, context->gpu);
    panel->context_count--;
}

static bool context_is_known(CUcontext context)
{
    for (int ordinal = 0; ordinal < visible_count; ordinal++)
        for (CUcontext known = contexts[ordinal]; known; known = known->previous)
            if (known == context)
                return true;
    return false;
}

static void gpus_list(void)
{
    int count = (int)MIN(sim_setting("BATCHRING_SIM_GPUS", 1), MAX_GPUS);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    char list[512], *rest = list;
    snprintf(list, sizeof list, "%s", visible ? visible : "0,1,2,3,4,5,6,7");
    /* The list ends at the first entry that names no GPU. */
    for (int gpu;
         rest && visible_count < count && (gpu = gpu_named(strsep(&rest, ","), count)) >= 0;
         visible_count++)
        context_create(visible_count, gpu);
}

static void fork_note(void)
{
    forked = true;
}

static void start(void)
{
    static const char *const holds[SIM_WORK_KINDS] = {
        "BATCHRING_SIM_HOLD_KERNELS", "BATCHRING_SIM_HOLD_COPIES", "BATCHRING_SIM_HOLD_PEER_COPIES",
        "BATCHRING_SIM_HOLD_IPC_CALLS"};
    panel_file = shared_file_create(PANEL_NAME, sizeof *panel);
    panel = mmap(NULL, sizeof *panel, PROT_READ | PROT_WRITE, MAP_SHARED, panel_file, 0);
    if (panel == MAP_FAILED || pthread_key_create(&thread_key, thread_end) ||
        pthread_atfork(NULL, NULL, fork_note))
        sim_abort("cannot start");
    for (int work = 0; work < SIM_WORK_KINDS; work++)
        panel->gates[work].limit = sim_setting(holds[work], GATE_OPEN);
    gpu_bytes = sim_setting("BATCHRING_SIM_MEMORY_MIB", 8192) * MIB;
    gpus_list();
    started = visible_count > 0;
}

static CUresult driver_enter(const char *call)
{
    if (forked || !started)
        return refuse(CUDA_ERROR_NOT_INITIALIZED, "%s %s", call,
                      forked ? "after fork" : "before cuInit");
    return CUDA_SUCCESS;
}

static CUresult device_enter(const char *call, CUdevice device)
{
    CUresult result = driver_enter(call);
    return !result && (device < 0 || device >= visible_count) ? CUDA_ERROR_INVALID_DEVICE : result;
}

static CUcontext context_current(void)
{
    struct thread *thread = thread_get();
    return thread->depth ? thread->stack[thread->depth - 1] : NULL;
}

CUresult context_enter(const char *call, CUcontext *context)
{
    CUresult result = driver_enter(call);
    if (result)
        return result;
    *context = context_current();
    if (!*context)
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "%s with no current context", call);
    if (!(*context)->retained)
        return refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "%s in a released context", call);
    result = capture_check_call(call);
    return result ? result : (CUresult)panel->error;
}

CUresult sim_context_check(const char *call)
{
    CUcontext context;
    return context_enter(call, &context);
}

CUresult cuInit(unsigned flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_once(&once, start);
    return visible_count ? driver_enter(__func__) : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = (int)sim_setting("BATCHRING_SIM_DRIVER_VERSION", CUDA_VERSION);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    CUresult result = driver_enter(__func__);
    if (!result)
        *count = visible_count;
    return result;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    CUresult result = device_enter(__func__, ordinal);
    if (!result)
        *device = ordinal;
    return result;
}

CUresult cuDeviceGetName(char *name, int bytes, CUdevice device)
{
    CUresult result = device_enter(__func__, device);
    if (!result)
        snprintf(name, bytes, "Simulated GPU%s",
                 sim_setting("BATCHRING_SIM_MIG", 0) ? " MIG 1g.10gb" : "");
    return result;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    CUresult result = device_enter(__func__, device);
    if (!result) {
        memset(uuid, 0x51, sizeof *uuid);
        uuid->bytes[0] = (char)(0xa0 + contexts[device]->gpu);
    }
    return result;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    const int known[][2] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, (int)sim_setting("BATCHRING_SIM_COMPUTE_MODE", 0)},
        {CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED, 1},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (known[i][0] == (int)attribute) {
            *value = known[i][1];
            return device_enter(__func__, device);
        }
    }
    sim_abort("device attribute %d is not simulated", attribute);
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    *bytes = gpu_bytes;
    return device_enter(__func__, device);
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags)
{
    CUresult result =
        flags & ~CU_CTX_FLAGS_MASK ? CUDA_ERROR_INVALID_VALUE : device_enter(__func__, device);
    if (!result)
        contexts[device]->sleeps = flags & CU_CTX_SCHED_BLOCKING_SYNC;
    return result;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    CUresult result = device_enter(__func__, device);
    if (result || (result = panel->error))
        return result;
    pthread_mutex_lock(&retain_lock);
    *context = contexts[device];
    if (!(*context)->retained++) {
        sim_count(__func__, SIM_ALLOCATES);
        panel->context_count++;
    }
    pthread_mutex_unlock(&retain_lock);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    CUresult result = device_enter(__func__, device);
    if (result)
        return result;
    pthread_mutex_lock(&retain_lock);
    int retained = --contexts[device]->retained;
    if (retained < 0)
        sim_abort("a context was released more often than retained");
    if (!retained) {
        sim_count(__func__, SIM_BLOCKS);
        context_destroy(contexts[device]);
    }
    pthread_mutex_unlock(&retain_lock);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    CUresult result = driver_enter(__func__);
    if (result)
        return result;
    /* Asking is how a caller learns that there is no context, so it is no mistake. */
    CUcontext context = context_current();
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    *device = context->ordinal;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    CUresult result = driver_enter(__func__);
    if (result)
        return result;
    if (!context_is_known(context))
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "%p is not a context", (void *)context);
    struct thread *thread = thread_get();
    if (thread->depth == MAX_PUSHES)
        sim_abort("contexts are pushed and not popped");
    thread->stack[thread->depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    CUresult result = driver_enter(__func__);
    if (result)
        return result;
    if (!context_current())
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
    if (context)
        *context = context_current();
    thread_get()->depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    CUresult result = driver_enter(__func__);
    if (!result && context_current())
        thread_get()->depth--;
    return result || !context ? result : cuCtxPushCurrent(context);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    CUresult result = device_enter(__func__, device);
    *can = device != peer;
    return result ? result : device_enter(__func__, peer);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    CUcontext context;
    CUresult result = context_enter(__func__, &context);
    if (result)
        return result;
    if (flags || peer == context)
        return refuse(CUDA_ERROR_INVALID_VALUE, "%s with flags, or to itself", __func__);
    if (peer->destroyed)
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "%s to a destroyed context", __func__);
    sim_count(__func__, SIM_BLOCKS);
    unsigned bit = 1U << peer->ordinal;
    return atomic_fetch_or(&context->peers, bit) & bit ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
                                                       : CUDA_SUCCESS;
}
