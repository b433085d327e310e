/* Runs a grid on one host thread. A fiber takes a block's threads one after another until one of
 * them stops at a barrier, so a kernel without barriers needs one fiber and one switch a block. */
#include "tests/sim/shim.hpp"

#include <assert.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#if !defined(__SANITIZE_ADDRESS__) && !__has_feature(address_sanitizer)
#define __sanitizer_start_switch_fiber(saved, stack, bytes) ((void)(saved), (void)(stack))
#define __sanitizer_finish_switch_fiber(saved, stack, bytes) ((void)(saved))
#endif

/* Not a power of two, so that the fibers' frames do not all fall in one cache set. */
enum { STACK_BYTES = (64 << 10) + 320 };

struct fiber {
    void *stack_pointer;
    const void *stack;
    size_t stack_bytes;
    bool waiting; /* at a barrier */
};

struct grid {
    const struct kernel *kernel;
    const void *arguments;
    uint3 next;                      /* the block's first thread not yet begun */
    int vote_count, last_vote_count; /* of the barrier being reached, and of the one before */
    fiber host, *running, fibers[BLOCK_THREADS];
};

__thread uint3 threadIdx, blockIdx, blockDim, gridDim;
static __thread struct grid *grid;
/* Every other block takes its threads backwards, so that no one order hides a missing barrier. */
static __thread bool backwards;

/* swapcontext would make a system call for every thread at every barrier. */
extern "C" void stack_switch(void **from, void *to);
asm(R"(
    .pushsection .text
    .hidden stack_switch
    .globl stack_switch
stack_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

static void fiber_switch(fiber *from, fiber *to)
{
    void *saved = nullptr;
    grid->running = to;
    __sanitizer_start_switch_fiber(&saved, to->stack, to->stack_bytes);
    stack_switch(&from->stack_pointer, to->stack_pointer);
    __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
}

static bool index_valid(uint3 index, uint3 size)
{
    return index.z < size.z;
}

static void index_advance(uint3 *index, uint3 size)
{
    if (++index->x < size.x)
        return;
    index->x = 0;
    if (++index->y < size.y)
        return;
    index->y = 0;
    index->z++;
}

static void fiber_main()
{
    __sanitizer_finish_switch_fiber(nullptr, &grid->host.stack, &grid->host.stack_bytes);
    for (;;) {
        while (index_valid(grid->next, blockDim)) {
            uint3 at = threadIdx = grid->next;
            if (backwards)
                threadIdx = {blockDim.x - 1 - at.x, blockDim.y - 1 - at.y, blockDim.z - 1 - at.z};
            index_advance(&grid->next, blockDim);
            grid->kernel->call(grid->arguments);
        }
        fiber_switch(grid->running, &grid->host);
    }
}

int __syncthreads_count(int predicate)
{
    grid->vote_count += predicate != 0;
    fiber *self = grid->running;
    uint3 index = threadIdx;
    self->waiting = true;
    fiber_switch(self, &grid->host);
    self->waiting = false;
    threadIdx = index;
    return grid->last_vote_count;
}

/* Lays out what stack_switch pops: six registers and a return address. */
static void fiber_init(fiber *fiber, char *stack)
{
    void **frame = reinterpret_cast<void **>(stack + STACK_BYTES) - 8;
    frame[6] = reinterpret_cast<void *>(fiber_main);
    *fiber = {frame, stack, STACK_BYTES, false};
}

static void block_run(char *stacks)
{
    size_t count = 0;
    backwards = !backwards;
    for (grid->next = {}; index_valid(grid->next, blockDim); count++) {
        if (!grid->fibers[count].stack)
            fiber_init(&grid->fibers[count], stacks + count * STACK_BYTES);
        fiber_switch(&grid->host, &grid->fibers[count]);
    }
    for (bool resumed = true; resumed;) {
        resumed = false;
        grid->last_vote_count = std::exchange(grid->vote_count, 0);
        for (size_t i = 0; i < count; i++) {
            if (grid->fibers[i].waiting) {
                fiber_switch(&grid->host, &grid->fibers[i]);
                resumed = true;
            }
        }
    }
}

void kernel_run(const struct kernel *kernel, const unsigned blocks[3], const unsigned threads[3],
                const void *arguments)
{
    struct grid state = {};
    state.kernel = kernel;
    state.arguments = arguments;
    grid = &state;
    gridDim = {blocks[0], blocks[1], blocks[2]};
    blockDim = {threads[0], threads[1], threads[2]};
    size_t bytes = size_t{STACK_BYTES} * threads[0] * threads[1] * threads[2];
    void *stacks = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    assert(stacks != MAP_FAILED);
    for (blockIdx = {}; index_valid(blockIdx, gridDim); index_advance(&blockIdx, gridDim))
        block_run(static_cast<char *>(stacks));
    /* The fibers never return, so their last frames are still marked. */
    for (const fiber &fiber : state.fibers) {
        if (fiber.stack)
            ASAN_UNPOISON_MEMORY_REGION(fiber.stack, STACK_BYTES);
    }
    munmap(stacks, bytes);
    grid = nullptr;
}
