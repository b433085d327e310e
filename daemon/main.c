#include "common/text.h"
#include "daemon/cache/budget.h"
#include "daemon/log.h"
#include "daemon/server/server.h"
#include "daemon/source/paths.h"

#include <ctype.h>
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum { EXIT_USAGE = 2, EXIT_SOCKET_TAKEN = 3 };
enum { GPU_DRAIN_TIMEOUT_MS = 5000 };

static const char usage[] =
    "usage: batchringd [--socket PATH] [--threads N] [--config FILE] [--check-config]\n"
    "\n"
    "Makes training batches once, and lends them to this user's trainers. It stays in\n"
    "the foreground; `batchring stats` shows what it is doing.\n"
    "\n"
    "  --socket PATH        where to listen; default $BATCHRING_SOCKET, or the user's\n"
    "  --threads N          decoding threads; default one for each CPU it may use\n"
    "  --config FILE        limits and datasets; default /etc/batchring/USER.yaml\n"
    "  --check-config       check that file, print the settings and exit\n"
    "  --check-gpu UUID     open that GPU, load the kernels and exit\n"
    "  --exit-idle SECONDS  exit after this long without a connection\n"
    "  --version            print the release and exit\n";

static long whole_argument(const char *name, long most)
{
    char *end = NULL;
    long value = strtol(optarg, &end, 10);
    if (*end || value < 1 || value > most) {
        log_line(LOG_ERR, "%s %s: expected a whole number from 1 to %ld", name, optarg, most);
        exit(EXIT_USAGE);
    }
    return value;
}

/* Takes the UUID as nvidia-smi prints it, or only its digits. */
static _Noreturn void check_gpu(const char *text)
{
    uint8_t uuid[UUID_BYTES];
    size_t count = 0;
    for (const char *at = text; *at && count < UUID_BYTES; at++)
        if (isxdigit((unsigned char)at[0]) && isxdigit((unsigned char)at[1])) {
            uuid[count++] = (uint8_t)strtoul((char[]){at[0], at[1], '\0'}, NULL, 16);
            at++;
        }
    if (count < UUID_BYTES)
        log_fatal("--check-gpu %s: expected a UUID, as nvidia-smi -L prints it", text);
    if (cuda_device(uuid, &(struct device *){NULL}))
        log_fatal("%s", status_message());
    _exit(EXIT_SUCCESS);
}

/* Returns whether the config is only to be checked. */
static bool read_arguments(int argc, char **argv, struct flags *flags)
{
    static const struct option known[] = {{"socket", required_argument, NULL, 's'},
                                          {"threads", required_argument, NULL, 't'},
                                          {"config", required_argument, NULL, 'c'},
                                          {"check-config", no_argument, NULL, 'k'},
                                          {"exit-idle", required_argument, NULL, 'i'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, 'v'},
                                          {"check-gpu", required_argument, NULL, 'g'},
                                          {0}};
    bool check = false;
    int flag = 0;
    opterr = 0; /* it would print the argument unescaped */
    while ((flag = getopt_long(argc, argv, "h", known, NULL)) != -1 && flag != '?') {
        check |= flag == 'k';
        if (flag == 'g')
            check_gpu(optarg);
        if (flag == 's')
            flags->socket = optarg;
        if (flag == 'c')
            flags->config = optarg;
        if (flag == 't')
            flags->threads = (unsigned)whole_argument("--threads", THREADS_MAX);
        if (flag == 'i')
            flags->exit_idle_ns = whole_argument("--exit-idle", 1000000) * NS_PER_S;
        if (flag == 'h' || flag == 'v') {
            fputs(flag == 'h' ? usage : "batchringd " BATCHRING_VERSION "\n", stdout);
            exit(EXIT_SUCCESS);
        }
    }
    if (check && !flags->config && optind < argc)
        flags->config = argv[optind++];
    if (flag == '?' || optind < argc) {
        log_line(LOG_ERR, "'%s' is not a flag, or lacks its value", argv[optind - (flag == '?')]);
        fputs(usage, stderr);
        exit(EXIT_USAGE);
    }
    return check;
}

static void print_settings(const struct settings *settings)
{
    if (settings->config[0])
        printf("%s is valid\n", TEXT_ESCAPED(settings->config));
    else
        puts("this user has no file in /etc/batchring, so the defaults apply; --config FILE checks "
             "another's");
    printf("threads: %u\nsubscriptions: %u\nring_memory: %zu MiB\ncache_memory: %zu MiB\n",
           settings->threads, settings->subscriptions_max, settings->cpu_ring_bytes / MIB,
           settings->cache_bytes / MIB);
    if (settings->gpu_ring_bytes)
        printf("gpu_ring_memory: %zu MiB\n", settings->gpu_ring_bytes / MIB);
    else
        puts("gpu_ring_memory: half of each GPU's");
    const char *name = NULL, *key = NULL;
    json_t *dataset = NULL, *value = NULL;
    json_object_foreach (settings->datasets, name, dataset) {
        printf("dataset %s:", TEXT_ESCAPED(name));
        json_object_foreach (dataset, key, value)
            printf(" %s=%s", key, TEXT_ESCAPED(json_string_value(value)));
        putchar('\n');
    }
}

/* No fault, as a file system may be mounted later. Not done at the start, as it may be hung. */
static void warn_of_missing_datasets(const struct settings *settings)
{
    const char *name = NULL;
    json_t *dataset = NULL;
    fflush(stdout);
    json_object_foreach (settings->datasets, name, dataset) {
        const char *path = json_string_value(json_object_get(dataset, "path"));
        if (!path_is_pattern(path) && access(path, R_OK) != 0)
            log_line(LOG_WARNING, "datasets.%s: cannot read '%s': %m", name, path);
    }
}

static void prepare_process(void)
{
    sigset_t handled;
    sigemptyset(&handled);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &handled, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* ulimit -f applies to the rings' memory */

    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    /* Decoders allocate megabytes for each image. Keeping those saves a page fault every 4 kB. */
    mallopt(M_MMAP_THRESHOLD, 8 * MIB);
    mallopt(M_TRIM_THRESHOLD, 16 * MIB);
}

int main(int argc, char **argv)
{
    static struct server server;
    struct flags flags = {0};
    bool check = read_arguments(argc, argv, &flags);
    if (settings_load(&server.settings, flags)) {
        service_refuse();
        return EXIT_USAGE;
    }
    if (check) {
        print_settings(&server.settings);
        warn_of_missing_datasets(&server.settings);
        return EXIT_SUCCESS;
    }
    prepare_process();
    cache_budget_set(server.settings.cache_bytes);

    bool taken = false;
    if (listener_open(&server.listener, flags.socket, &taken) || server_init(&server)) {
        service_refuse();
        return taken ? EXIT_SOCKET_TAKEN : EXIT_FAILURE;
    }
    log_line(LOG_INFO, "listening on %s with %u threads%s%s",
             server.listener.endpoint.messages.sun_path, server.settings.threads,
             server.settings.config[0] ? " and " : "", server.settings.config);
    service_start();
    server_run(&server);
    service_stop();
    listener_withdraw(&server.listener);
    /* Under MPS, an exit with work in flight leaves the other clients in an undefined state. */
    if (!cuda_drain(GPU_DRAIN_TIMEOUT_MS))
        log_line(LOG_WARNING, "timed out after %d ms waiting for GPU work to complete",
                 GPU_DRAIN_TIMEOUT_MS);
    log_line(LOG_INFO, "stopped");
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    /* Nothing is freed: trainers may still map the rings, and a reader may never return. */
    _exit(EXIT_SUCCESS);
}
