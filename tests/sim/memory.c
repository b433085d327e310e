/* Device memory is a memfd mapped twice: at its device address, which has no access except while a
 * kernel runs, and at another that only this driver knows. */
#include "tests/sim/driver.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/stat.h>

#define MEMORY_NAME "cuda-sim-memory"

enum { HANDLE_MAGIC = 0x4d454d48, JUNK = 0xcd, PAGE = 4096, GUARD_BYTES = 16 * PAGE };
enum origin { ALLOCATED, IMPORTED, PINNED };

struct region {
    LIST_ENTRY(region) link;
    enum origin origin;
    CUcontext context;
    char *address, *reach;
    size_t bytes;
    int file;
    ino_t inode;
    int opened; /* how many times it was imported */
};

/* As with the real driver, the same bytes may name other memory after a free. */
struct memory_handle {
    uint32_t magic;
    int32_t process, file, gpu;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, region) regions;
static int kernels_running[MAX_GPUS];

static _Atomic uint64_t *origin_total(enum origin origin)
{
    return origin == ALLOCATED  ? &panel->device_bytes
           : origin == IMPORTED ? &panel->imported_bytes
                                : &panel->pinned_bytes;
}

static char *map(char *address, size_t bytes, int access, int flags, int file)
{
    address = mmap(address, bytes, access, flags, file, 0);
    if (address == MAP_FAILED)
        sim_abort("cannot map %zu bytes: %m", bytes);
    return address;
}

/* The functions from here to `memory_hide` need the lock, unless they take it. */
static struct region *region_add(enum origin origin, CUcontext context, int file, size_t bytes)
{
    int access = origin == PINNED || kernels_running[context->gpu] ? PROT_READ | PROT_WRITE : 0;
    char *guarded = map(NULL, bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    int sharing = origin == PINNED ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    struct region *region = zeroed(sizeof *region);
    *region = (struct region){.origin = origin, .context = context, .bytes = bytes, .file = file};
    region->reach = region->address =
        map(guarded + GUARD_BYTES, bytes, access, sharing | MAP_FIXED, file);
    if (origin != PINNED)
        region->reach = map(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file);
    *origin_total(origin) += bytes;
    LIST_INSERT_HEAD(&regions, region, link);
    return region;
}

static void region_remove(struct region *region)
{
    if (region->origin == ALLOCATED) {
        /* Importers hold a POSIX lock, which ends with its process and which no child inherits. */
        struct flock importer = {.l_type = F_WRLCK};
        if (fcntl(region->file, F_GETLK, &importer) || importer.l_type != F_UNLCK)
            sim_abort("memory was freed while process %d maps it", importer.l_pid);
        region->context->used_bytes -= region->bytes;
    }
    LIST_REMOVE(region, link);
    *origin_total(region->origin) -= region->bytes;
    munmap(region->address - GUARD_BYTES, region->bytes + 2 * GUARD_BYTES);
    if (region->origin != PINNED) {
        munmap(region->reach, region->bytes);
        close(region->file);
    }
    free(region);
}

static struct region *region_around(uintptr_t address, size_t bytes)
{
    struct region *region;
    LIST_FOREACH (region, &regions, link) {
        size_t offset = address - (uintptr_t)region->address;
        if (offset < region->bytes && bytes <= region->bytes - offset)
            return region;
    }
    return NULL;
}

static struct region *device_region_around(CUdeviceptr address, size_t bytes)
{
    struct region *region = region_around(address, bytes);
    if (!region || region->origin == PINNED)
        sim_abort("%zu bytes at %#llx are not within one device allocation", bytes, address);
    return region;
}

void *sim_device_reach(CUdeviceptr address, size_t bytes)
{
    pthread_mutex_lock(&lock);
    struct region *region = device_region_around(address, bytes);
    char *reach = region->reach + (address - (uintptr_t)region->address);
    pthread_mutex_unlock(&lock);
    return reach;
}

CUcontext memory_context(CUdeviceptr address, size_t bytes)
{
    pthread_mutex_lock(&lock);
    CUcontext context = device_region_around(address, bytes)->context;
    pthread_mutex_unlock(&lock);
    return context;
}

bool sim_host_is_pinned(const void *address, size_t bytes)
{
    pthread_mutex_lock(&lock);
    struct region *region = region_around((uintptr_t)address, 1);
    if (region && (region->origin != PINNED || !region_around((uintptr_t)address, bytes)))
        sim_abort("%zu bytes at %p are not all host memory", bytes, address);
    pthread_mutex_unlock(&lock);
    return region;
}

static void regions_protect(CUcontext context, int access)
{
    struct region *region;
    LIST_FOREACH (region, &regions, link) {
        if (region->origin != PINNED && region->context == context &&
            mprotect(region->address, region->bytes, access))
            sim_abort("cannot protect device memory: %m");
    }
}

void memory_expose(CUcontext context)
{
    pthread_mutex_lock(&lock);
    if (!kernels_running[context->gpu]++)
        regions_protect(context, PROT_READ | PROT_WRITE);
    pthread_mutex_unlock(&lock);
}

void memory_hide(CUcontext context)
{
    pthread_mutex_lock(&lock);
    if (!--kernels_running[context->gpu])
        regions_protect(context, PROT_NONE);
    pthread_mutex_unlock(&lock);
}

/* Finds the region that starts at `address`. Takes the lock if it succeeds. */
static CUresult region_enter(const char *call, uintptr_t address, enum origin origin,
                             struct region **region)
{
    CUcontext context;
    CUresult result = context_enter(call, &context);
    if (result)
        return result;
    sim_count(call, SIM_BLOCKS);
    pthread_mutex_lock(&lock);
    *region = region_around(address, 1);
    if (!*region || (uintptr_t)(*region)->address != address || (*region)->origin != origin)
        sim_abort("%s of %#lx, which is not the start of such memory", call, address);
    if ((*region)->context == context)
        return CUDA_SUCCESS;
    pthread_mutex_unlock(&lock);
    return refuse(CUDA_ERROR_INVALID_CONTEXT, "%s of another context's memory", call);
}

static CUresult allocate(const char *call, enum origin origin, size_t bytes, char **address)
{
    CUcontext context;
    CUresult result = context_enter(call, &context);
    if (result)
        return result;
    if (!bytes)
        return refuse(CUDA_ERROR_INVALID_VALUE, "%s of no bytes", call);
    sim_count(call, SIM_ALLOCATES);
    pthread_mutex_lock(&lock);
    struct region *region = NULL;
    if (origin == PINNED) {
        region = region_add(origin, context, -1, bytes);
    } else if (bytes <= gpu_bytes - context->used_bytes) {
        context->used_bytes += bytes;
        region = region_add(origin, context, shared_file_create(MEMORY_NAME, bytes), bytes);
    }
    pthread_mutex_unlock(&lock);
    if (!region)
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* Filling all of the daemon's scratch space would cost each test half a second. */
    size_t end_bytes = sim_setting("BATCHRING_SIM_SKIP_KERNELS", 0) ? 0 : MIN(bytes, 2 * MIB);
    memset(region->reach, JUNK, end_bytes);
    memset(region->reach + bytes - end_bytes, JUNK, end_bytes);
    *address = region->address;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    char *start = NULL;
    CUresult result = allocate(__func__, ALLOCATED, bytes, &start);
    if (!result)
        *address = (uintptr_t)start;
    return result;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags)
{
    (void)flags;
    char *start = NULL;
    CUresult result = allocate(__func__, PINNED, bytes, &start);
    if (!result)
        *address = start;
    return result;
}

CUresult cuMemFree(CUdeviceptr address)
{
    struct region *region;
    CUresult result = region_enter(__func__, address, ALLOCATED, &region);
    if (result)
        return result;
    region_remove(region);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address)
{
    struct region *region;
    CUresult result = region_enter(__func__, (uintptr_t)address, PINNED, &region);
    if (result)
        return result;
    region_remove(region);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

void memory_free_all(CUcontext context)
{
    pthread_mutex_lock(&lock);
    for (struct region *region = LIST_FIRST(&regions), *next; region; region = next) {
        next = LIST_NEXT(region, link);
        if (region->context == context)
            region_remove(region);
    }
    pthread_mutex_unlock(&lock);
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    CUcontext context;
    CUresult result = context_enter(__func__, &context);
    if (result)
        return result;
    *free_bytes = gpu_bytes - context->used_bytes;
    *total_bytes = gpu_bytes;
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    struct region *region;
    CUresult result = region_enter(__func__, address, ALLOCATED, &region);
    if (result)
        return result;
    if (region->bytes % (2 * MIB))
        sim_abort("%zu bytes were exported, which is no multiple of 2 MiB", region->bytes);
    struct memory_handle fields = {HANDLE_MAGIC, getpid(), region->file, region->context->gpu};
    pthread_mutex_unlock(&lock);
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &fields, sizeof fields);
    return CUDA_SUCCESS;
}

static struct region *region_import(CUcontext context, int file)
{
    struct stat status;
    if (fstat(file, &status))
        sim_abort("cannot import memory: %m");
    struct region *region;
    LIST_FOREACH (region, &regions, link) {
        if (region->inode == status.st_ino)
            break;
    }
    if (region) {
        /* Closing either descriptor drops the POSIX lock, so it is taken afterwards. */
        close(file);
    } else {
        region = region_add(IMPORTED, context, file, status.st_size);
        region->inode = status.st_ino;
    }
    if (fcntl(region->file, F_SETLK, &(struct flock){.l_type = F_RDLCK}))
        sim_abort("cannot lock imported memory: %m");
    region->opened++;
    return region;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    CUcontext context;
    CUresult result = context_enter(__func__, &context);
    if (result)
        return result;
    sim_count(__func__, SIM_ALLOCATES);
    gate_pass(SIM_IPC_CALLS);
    struct memory_handle fields;
    memcpy(&fields, &handle, sizeof fields);
    if (fields.magic != HANDLE_MAGIC || flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        return refuse(CUDA_ERROR_INVALID_VALUE, "%s with a bad handle or flags", __func__);
    if (fields.process == getpid() || fields.gpu != context->gpu)
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "memory was opened by its exporter, or on "
                                                  "another GPU");
    int file = shared_file_open(fields.process, fields.file, MEMORY_NAME);
    if (file < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    pthread_mutex_lock(&lock);
    *address = (uintptr_t)region_import(context, file)->address;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    gate_pass(SIM_IPC_CALLS);
    struct region *region;
    CUresult result = region_enter(__func__, address, IMPORTED, &region);
    if (result)
        return result;
    if (!--region->opened)
        region_remove(region);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}
