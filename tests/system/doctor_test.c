/* `batchring doctor`, with each fault caused. tests/service causes those that need namespaces. */
#include "tests/support/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#ifdef WITH_CUDA
#include <cuda.h>
#endif

SYSTEM_SUITE(doctor);

static void assert_finds(int status, const char *finding, const char *fix)
{
    struct outcome outcome = process_run("batchring doctor");
    cr_assert_eq(outcome.status, status, "%s%s", outcome.out, outcome.err);
    ASSERT_CONTAINS(outcome.out, finding);
    if (fix)
        ASSERT_CONTAINS(strstr(strstr(outcome.out, finding), "fix:"), fix);
    else
        cr_assert_null(strstr(outcome.out, "fix:"), "%s", outcome.out);
}

Test(doctor, finds_what_is_wrong_with_the_socket)
{
    const char *socket = getenv("BATCHRING_SOCKET");
    assert_finds(1, "FAILED   daemon      no daemon answers", "systemctl enable --now");
    file_write(socket, "", 0);
    assert_finds(1, "is not a socket", "remove it");
    cr_assert_eq(remove(socket), 0);
    daemon_start("");
    assert_finds(0, "ok       namespaces", NULL);
    chmod(scratch_dir(), 0777);
    assert_finds(1, "anyone can replace files", "chmod o-w");
}

Test(doctor, finds_what_is_wrong_with_a_gpu)
{
    rig_only_on(RIG_SIM);
    daemon_start("");
    assert_finds(0, "ok       cuda:0      batchringd can open it", NULL);
    setenv("BATCHRING_SIM_MIG", "1", 1);
    assert_finds(0, "warning  cuda:0", "one daemon for each instance");
    setenv("BATCHRING_SIM_COMPUTE_MODE", "2", 1);
    assert_finds(1, "FAILED   cuda:0", "--compute-mode=DEFAULT");
}

#ifdef WITH_CUDA
Test(doctor, accepts_a_cuda_12_driver_and_reports_why_kernels_do_not_load)
{
    rig_only_on(RIG_SIM);
    daemon_start("");
    setenv("BATCHRING_SIM_DRIVER_VERSION", "12000", 1);
    assert_finds(0, "ok       driver      supports CUDA 12.0", NULL);
    if (CUDA_VERSION > 12000) {
        setenv("CUDA_DISABLE_PTX_JIT", "1", 1);
        assert_finds(1, "CUDA_ERROR_JIT_COMPILATION_DISABLED", "update the driver");
    }
}
#endif

static int listen_as_mps_daemon(int socket_type)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/control", scratch_dir());
    unlink(address.sun_path);
    int listener = socket(AF_UNIX, socket_type | SOCK_CLOEXEC, 0);
    cr_assert_eq(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    cr_assert_eq(listen(listener, 1), 0);
    return listener;
}

Test(doctor, checks_that_mps_is_running)
{
    rig_only_on(RIG_SIM);
    daemon_start("");
    setenv("CUDA_MPS_PIPE_DIRECTORY", scratch_dir(), 1);
    assert_finds(0, "warning  MPS         no control daemon", "nvidia-cuda-mps-control -d");
    setenv("BATCHRING_SIM_COMPUTE_MODE", "3", 1);
    assert_finds(1, "FAILED   cuda:0", "--compute-mode=DEFAULT");

    const int socket_types[] = {SOCK_SEQPACKET, SOCK_STREAM};
    for (size_t i = 0; i < COUNT_OF(socket_types); i++) {
        int listener = listen_as_mps_daemon(socket_types[i]);
        struct outcome outcome = process_run("batchring doctor");
        ASSERT_CONTAINS(outcome.out, "ok       MPS");
        ASSERT_CONTAINS(outcome.out, "processes can share it");
        close(listener); /* leaves the socket's file behind */
        assert_finds(1, "FAILED   cuda:0", "--compute-mode=DEFAULT");
    }
}
