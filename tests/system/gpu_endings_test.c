/* What becomes of shared GPU memory when a trainer, the daemon or the GPU goes away. */
#ifdef WITH_CUDA
#include "tests/gpu/late_read.h"
#include "tests/sim/sim.h"
#include "tests/support/rig.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

SYSTEM_SUITE(gpu_endings);

enum { BATCHES = 12, HOLD = 8 };

static pid_t daemon_pid;
static char *dataset;
static br_loader *loader;
static uint64_t hashes[BATCHES]; /* of an undisturbed run */

static br_loader *open_feed(void)
{
    return loader_open(
        dataset, text("mode=train batch_size=4 size=16 hold=%d timeout=%d", HOLD, WAIT_MS / 1000));
}

static void begin(void)
{
    gpu_open_or_skip();
    dataset = dataset ? dataset : dataset_make("set", 24, 2);
    daemon_pid = daemon_start("");
    loader = open_feed();
    for (int i = 0; i < BATCHES; i++)
        hashes[i] = next_hash(loader);
    ASSERT_OK(br_seek(loader, 0, 0));
}

static void assert_continues_from(int first)
{
    for (int i = first; i < BATCHES; i++)
        cr_assert_eq(next_hash(loader), hashes[i], "batch %d", i);
}

/* In a forked child, so without Criterion. The last batch cannot be announced until the daemon has
 * seen the releases before it. */
static void leave_releases_pending(int socket)
{
    const char *options[] = {"device=cuda", "mode=train",          "batch_size=4",
                             "size=16",     text("hold=%d", HOLD), "epoch=50",
                             NULL};
    if (read(socket, &(char){0}, 1) != 1 || !gpu_open() || br_open(dataset, options, &loader))
        _exit(1);
    CUstream free_stream = gpu_stream(), held = gpu_stream();
    gpu_hold(held);
    for (int i = 0; i < 4 * HOLD; i++) {
        const br_batch *batch = NULL;
        CUstream stream = i < HOLD ? held : free_stream;
        if (br_acquire(loader, stream, WAIT_MS, &batch) || br_release(loader, batch, stream))
            _exit(1);
    }
    if (write(socket, "", 1) == 1)
        pause();
    _exit(1);
}

Test(gpu_endings, a_trainer_killed_with_release_events_pending_gives_its_slots_back)
{
#ifdef __SANITIZE_THREAD__
    cr_skip_test("ThreadSanitizer cannot start threads in a forked child");
#endif
    if (rig_device() == RIG_CPU)
        cr_skip_test("needs a GPU");
    dataset = dataset_make("set", 24, 2);
    int ends[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    pid_t victim = fork();
    if (victim == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        leave_releases_pending(ends[1]);
    }
    close(ends[1]);
    begin();
    cr_assert(write(ends[0], "", 1) == 1 && read(ends[0], &(char){0}, 1) == 1);
    cr_assert(kill(victim, SIGKILL) == 0 && waitpid(victim, NULL, 0) == victim);
    EVENTUALLY(daemon_count("subscriptions") == 1);

    /* Holding this much elsewhere in the feed takes the dead trainer's slots. */
    br_loader *heir = open_feed();
    ASSERT_OK(br_seek(heir, 100, 0));
    for (int i = 0; i < HOLD; i++)
        batch_acquire(heir);
    for (int i = 0; i < HOLD; i++)
        cr_assert_eq(batch_hash(loader, batch_acquire(loader)), hashes[i]);
    br_close(heir);
    br_close(loader);
    EVENTUALLY(daemon_count("feeds") == 0); /* no slot is still leased */
}

static void outlive_the_daemon(int signal)
{
    begin();
    const br_batch *held = batch_acquire(loader);
    daemon_stop(signal);
    cr_assert_eq(batch_hash(loader, held), hashes[0]);
    daemon_start("");
    assert_continues_from(1);
    cr_assert_eq(batch_hash(loader, held), hashes[0]);
    batch_release(loader, held);
    br_close(loader);
}

Test(gpu_endings, a_held_batch_survives_kill_9_of_the_daemon)
{
    outlive_the_daemon(SIGKILL);
}

Test(gpu_endings, a_daemon_that_is_told_to_stop_frees_nothing_that_a_trainer_maps)
{
    outlive_the_daemon(SIGTERM);
}

/* A real driver may make the new ring's mapping wait for the held stream. */
Test(gpu_endings, a_dead_daemons_ring_stays_mapped_until_released_reads_are_done)
{
    rig_only_on(RIG_SIM);
    struct late_read read = late_read_make();
    begin();
    uint64_t one_ring = sim_usage_of(getpid()).imported_bytes;
    const br_batch *batch = batch_acquire(loader);
    late_read_start(&read, loader, batch);
    ASSERT_OK(br_release(loader, batch, read.stream));
    daemon_stop(SIGKILL);
    daemon_start("");
    assert_continues_from(1);
    cr_assert_eq(sim_usage_of(getpid()).imported_bytes, 2 * one_ring);
    late_read_finish(&read);
    next_hash(loader);
    cr_assert_eq(sim_usage_of(getpid()).imported_bytes, one_ring);
    br_close(loader);
}

static void *close_loader(void *unused)
{
    br_close(loader);
    return unused;
}

Test(gpu_endings, close_keeps_the_ring_until_queued_reads_are_done)
{
    struct late_read read = late_read_make();
    begin();
    const br_batch *batch = NULL;
    ASSERT_OK(br_acquire(loader, read.stream, WAIT_MS, &batch));
    late_read_start(&read, loader, batch);
    pthread_t thread = 0;
    cr_assert_eq(pthread_create(&thread, NULL, close_loader, NULL), 0);
    clock_sleep_ms(100); /* a chance to do it wrong */
    cr_assert_eq(daemon_count("subscriptions"), 1);
    late_read_finish(&read);
    cr_assert_eq(pthread_join(thread, NULL), 0);
    EVENTUALLY(daemon_count("subscriptions") == 0);
}

/* The simulated driver aborts a process that frees what another maps. */
Test(gpu_endings, a_ring_is_freed_when_its_last_trainer_has_unmapped_it)
{
    rig_only_on(RIG_SIM);
    begin();
    struct process pull = process_start("batchring pull %s device=cuda mode=train batch_size=4 "
                                        "size=16 --batches 1000000 --step-ms 1",
                                        dataset);
    EVENTUALLY(daemon_count("subscriptions") == 2);
    uint64_t with_ring = sim_usage_of(daemon_pid).device_bytes;
    br_close(loader);
    EVENTUALLY(daemon_count("subscriptions") == 1);
    int64_t served = daemon_count("samples_served");
    EVENTUALLY(daemon_count("samples_served") > served + 100);
    cr_assert_eq(sim_usage_of(daemon_pid).device_bytes, with_ring);
    kill(pull.pid, SIGKILL);
    cr_assert_eq(process_wait(pull).status, 128 + SIGKILL);
    EVENTUALLY(sim_usage_of(daemon_pid).device_bytes < with_ring);
}

static void assert_daemon_ends_with(const char *error)
{
    siginfo_t end = {0};
    EVENTUALLY(!waitid(P_PID, (id_t)daemon_pid, &end, WEXITED | WNOHANG | WNOWAIT) && end.si_pid);
    struct outcome outcome = daemon_wait();
    cr_assert(outcome.status > 0 && outcome.status < 128, "%d: %s", outcome.status, outcome.err);
    ASSERT_CONTAINS(outcome.err, error);
}

Test(gpu_endings, a_sticky_error_ends_the_daemon_and_its_successor_continues)
{
    rig_only_on(RIG_SIM);
    begin();
    for (int work = 0; work <= SIM_COPIES; work++) {
        sim_hold(daemon_pid, work, 0);
        ASSERT_OK(br_seek(loader, 200 + (uint64_t)work, 0));
        sim_await_held(daemon_pid, work);
        sim_inject(daemon_pid, CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_daemon_ends_with("CUDA_ERROR_ILLEGAL_ADDRESS");
        daemon_pid = daemon_start("");
        ASSERT_OK(br_seek(loader, 0, 0));
        assert_continues_from(0);
    }
    br_close(loader);
}

Test(gpu_endings, a_gpu_lost_while_idle_ends_the_daemon_at_the_next_subscription)
{
    rig_only_on(RIG_SIM);
    begin();
    struct sim_usage busy = sim_usage_of(daemon_pid);
    br_close(loader);
    EVENTUALLY(sim_usage_of(daemon_pid).device_bytes < busy.device_bytes);
    sim_inject(daemon_pid, CUDA_ERROR_UNKNOWN);
    struct process pull = process_start("batchring pull %s device=cuda mode=eval size=16", dataset);
    assert_daemon_ends_with("CUDA_ERROR_UNKNOWN");
    daemon_start("");
    struct outcome outcome = process_wait(pull);
    cr_assert_eq(outcome.status, 0, "%s", outcome.err);
}
#endif
