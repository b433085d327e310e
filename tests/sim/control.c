/* The test's side of sim.h. */
#include "common/base.h"
#include "tests/sim/panel.h"

#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

/* Not linked, because the same test program also runs on the real driver. */
static void driver_call(const char *name, void *stream)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void (*call)(void *) = driver ? (void (*)(void *))dlsym(driver, name) : NULL;
    assert(call && "the simulated driver is not loaded");
    call(stream);
    dlclose(driver);
}

void sim_stream_hold(void *stream)
{
    driver_call("sim_driver_hold", stream);
}

void sim_stream_resume(void *stream)
{
    driver_call("sim_driver_resume", stream);
}

static struct panel *panel_open(pid_t process)
{
    char pattern[32];
    snprintf(pattern, sizeof pattern, "/proc/%d/fd/*", process);
    glob_t found = {0};
    glob(pattern, GLOB_NOSORT, NULL, &found);
    int file = -1;
    for (size_t i = 0; i < found.gl_pathc && file < 0; i++) {
        char target[64] = "";
        if (readlink(found.gl_pathv[i], target, sizeof target - 1) > 0 &&
            strstr(target, PANEL_NAME))
            file = open(found.gl_pathv[i], O_RDWR | O_CLOEXEC);
    }
    globfree(&found);
    struct panel *panel = mmap(NULL, sizeof *panel, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    assert(panel != MAP_FAILED && "that process has not started the simulated driver");
    close(file);
    return panel;
}

static void panel_close(struct panel *panel)
{
    munmap(panel, sizeof *panel);
}

void sim_hold(pid_t process, enum sim_work work, uint32_t more)
{
    struct panel *panel = panel_open(process);
    struct gate *gate = &panel->gates[work];
    gate->limit = MIN((uint64_t)gate->started + more, GATE_OPEN);
    word_wake(&gate->limit);
    panel_close(panel);
}

void sim_resume(pid_t process, enum sim_work work)
{
    sim_hold(process, work, GATE_OPEN);
}

void sim_await_held(pid_t process, enum sim_work work)
{
    struct panel *panel = panel_open(process);
    struct gate *gate = &panel->gates[work];
    int64_t deadline_ns = clock_now_ns() + 30 * NS_PER_S;
    while (gate->started < gate->limit || !gate->waiting) {
        assert(clock_now_ns() < deadline_ns && "no stream reached the hold");
        word_wait(&gate->waiting, gate->waiting);
    }
    panel_close(panel);
}

void sim_inject(pid_t process, int error)
{
    struct panel *panel = panel_open(process);
    panel->error = error;
    panel_close(panel);
}

struct sim_calls sim_calls_of(pid_t process, pid_t thread)
{
    struct panel *panel = panel_open(process);
    struct sim_calls calls = {0};
    for (struct thread_calls *t = panel->threads; t < panel->threads + PANEL_THREADS; t++) {
        if (t->thread == thread) {
            calls.blocking = t->blocking;
            calls.allocating = t->allocating;
            memcpy(calls.latest, t->latest, sizeof calls.latest - 1);
        }
    }
    panel_close(panel);
    return calls;
}

struct sim_usage sim_usage_of(pid_t process)
{
    struct panel *panel = panel_open(process);
    struct sim_usage usage = {.device_bytes = panel->device_bytes,
                              .pinned_bytes = panel->pinned_bytes,
                              .imported_bytes = panel->imported_bytes,
                              .context_count = panel->context_count,
                              .events = panel->event_count,
                              .streams = panel->stream_count,
                              .queries_pending = panel->queries_pending,
                              .spins = panel->spins};
    for (int work = 0; work < SIM_WORK_KINDS; work++) {
        usage.started[work] = panel->gates[work].started;
        usage.held[work] = panel->gates[work].waiting;
    }
    panel_close(panel);
    return usage;
}
