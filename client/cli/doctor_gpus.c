#include "client/cli/doctor.h"

#include <unistd.h>

static bool has_kernel_driver(void)
{
    return access("/proc/driver/nvidia", F_OK) == 0;
}

#ifndef WITH_CUDA
bool doctor_check_gpus(void)
{
    doctor_report(has_kernel_driver() ? VERDICT_FAILED : VERDICT_OK, "driver",
                  "install the CUDA Toolkit and build again", "this build serves cpu only");
    return false;
}
#else
#include "common/cuda_driver.h"

#include <fcntl.h>
#include <libgen.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

static bool check_driver(void)
{
    bool absent = false;
    br_status status = cuda_driver_load(&absent);
    if (status && absent && !has_kernel_driver()) {
        doctor_report(VERDICT_OK, "driver", NULL, "no NVIDIA GPU here, so trainers get cpu");
    } else if (status) {
        doctor_report(VERDICT_FAILED, "driver",
                      "make nvidia-smi work here (reboot after a driver update; give a container "
                      "--gpus all), and check CUDA_VISIBLE_DEVICES",
                      "%s", status_message());
    } else if (access("/dev/dxg", F_OK) == 0) {
        doctor_report(VERDICT_FAILED, "driver", "use device=cpu, or native Linux",
                      "this is WSL, where CUDA IPC fails");
    } else {
        int version = 0;
        cu.DriverGetVersion(&version);
        doctor_report(
            VERDICT_OK, "driver", NULL, "supports CUDA %d.%d%s", version / 1000,
            version % 1000 / 10,
            version < CUDA_VERSION
                ? "; it is older than this build's toolkit, so it compiles the kernels from PTX"
                : "");
    }
    return !status;
}

/* Without a control daemon, CUDA ignores the variable and says nothing. */
static void check_mps(void)
{
    const char *directory = getenv("CUDA_MPS_PIPE_DIRECTORY");
    if (!directory)
        return;
    bool running = cuda_is_mps_running();
    doctor_report(running ? VERDICT_OK : VERDICT_WARNING, "MPS",
                  "run nvidia-cuda-mps-control -d, or unset CUDA_MPS_PIPE_DIRECTORY",
                  "%s control daemon is running in CUDA_MPS_PIPE_DIRECTORY=%s",
                  running ? "a" : "no", directory);
}

static int attribute_of(CUdevice device, CUdevice_attribute attribute)
{
    int value = 0;
    cu.DeviceGetAttribute(&value, attribute, device);
    return value;
}

/* Returns whether two processes can use it at all. */
static bool check_sharing(CUdevice device, const char *topic)
{
    char name[256] = "";
    cu.DeviceGetName(name, sizeof name, device);
    if (!cuda_allows_several_processes(device)) {
        doctor_report(VERDICT_FAILED, topic, "sudo nvidia-smi --compute-mode=DEFAULT",
                      "%s: its compute mode does not let a daemon and a trainer both use it", name);
        return false;
    }
    if (!attribute_of(device, CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED)) {
        doctor_report(VERDICT_FAILED, topic, "use device=cpu", "%s has no IPC events", name);
        return false;
    }
    bool mig = strstr(name, "MIG");
    doctor_report(mig ? VERDICT_WARNING : VERDICT_OK, topic,
                  "run one daemon for each instance, with its trainers' CUDA_VISIBLE_DEVICES and a "
                  "BATCHRING_SOCKET of its own",
                  "%s%s", name,
                  mig ? ": CUDA IPC does not cross MIG instances"
                      : ": processes can share it, and MIG is off");
    return true;
}

/* Starts the batchringd beside this program, with its stderr on the stream that is returned. */
static FILE *start_gpu_check(CUdevice device, pid_t *child)
{
    CUuuid uuid = {0};
    char own[PATH_MAX] = "", program[PATH_MAX + 16], digits[2 * sizeof uuid.bytes + 1];
    int ends[2];
    if (readlink("/proc/self/exe", own, sizeof own - 1) < 0 || pipe2(ends, O_CLOEXEC) != 0)
        return NULL;
    snprintf(program, sizeof program, "%s/batchringd", dirname(own));
    cu.DeviceGetUuid(&uuid, device);
    for (size_t i = 0; i < sizeof uuid.bytes; i++)
        sprintf(digits + 2 * i, "%02x", (unsigned char)uuid.bytes[i]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    int error = posix_spawn(child, program, &actions, NULL,
                            (char *[]){program, "--check-gpu", digits, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error)
        close(ends[0]);
    return error ? NULL : fdopen(ends[0], "r");
}

static void check_kernels(CUdevice device, const char *topic)
{
    pid_t child = 0;
    FILE *child_stderr = start_gpu_check(device, &child);
    if (!child_stderr) {
        doctor_report(VERDICT_WARNING, topic, "run doctor where the daemon is installed",
                      "cannot start batchringd --check-gpu from this program's directory");
        return;
    }
    /* The reason for a failure is the last line; fgets leaves it in place at the end of file. */
    char reason[4096] = "no message";
    while (fgets(reason, sizeof reason, child_stderr))
        reason[strcspn(reason, "\n")] = '\0';
    fclose(child_stderr);
    int status = 0;
    if (waitpid(child, &status, 0) != child)
        doctor_report(VERDICT_WARNING, topic, "run doctor with SIGCHLD not ignored",
                      "cannot get the exit status of batchringd --check-gpu: %m");
    else if (WIFSIGNALED(status))
        doctor_report(VERDICT_FAILED, topic, "update the driver",
                      "batchringd died while opening it: %s", strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status) != 0)
        doctor_report(VERDICT_FAILED, topic,
                      "free some GPU memory, or update the driver; sm_75 or later is needed", "%s",
                      reason);
    else
        doctor_report(VERDICT_OK, topic, NULL, "batchringd can open it and load its kernels");
}

bool doctor_check_gpus(void)
{
    int count = 0;
    if (check_driver())
        cu.DeviceGetCount(&count);
    if (count > 0)
        check_mps();
    for (int ordinal = 0; ordinal < count; ordinal++) {
        CUdevice device = 0;
        char topic[32];
        snprintf(topic, sizeof topic, "cuda:%d", ordinal);
        if (cuda_check(cu.DeviceGet(&device, ordinal), "open it"))
            doctor_report(VERDICT_FAILED, topic, "see nvidia-smi", "%s", status_message());
        else if (check_sharing(device, topic))
            check_kernels(device, topic);
    }
    return count > 0;
}
#endif
