/* What systemd is told: readiness, a status line, and whether work is stuck. */
#include "common/text.h"
#include "daemon/log.h"
#include "daemon/server/session.h"

#include <stdio.h>
#include <string.h>
#include <systemd/sd-daemon.h>

static struct {
    bool present;
    uint64_t watchdog_us; /* or 0 */
    int64_t due_ns;
    char status[160];
} service;

static void report_status(const struct server *server)
{
    unsigned trainers = 0;
    const struct session *session = NULL;
    TAILQ_FOREACH (session, &server->sessions, link)
        trainers += session->stage != STAGE_GREETED && session->stage != STAGE_REFUSED;
    struct rates rates = server_rates(server);
    char work[100] = "No trainers", status[sizeof service.status];
    if (trainers)
        snprintf(work, sizeof work, "%u trainer%s, %.0f samples/s, bottleneck: %s", trainers,
                 trainers == 1 ? "" : "s", rates.served_per_s, cause_name(rates.cause));
    snprintf(status, sizeof status, "%s%s", work,
             server->config_is_stale ? "; the last reload failed" : "");
    if (strcmp(status, service.status) != 0)
        sd_notifyf(0, "STATUS=%s", status);
    memcpy(service.status, status, strlen(status) + 1);
}

/* Readers do not count: a restart would not mend a hung file system, and would disturb the feeds of
 * the others. Nor does a full ring, which has no work. */
static void feed_watchdog(const struct server *server)
{
    int64_t limit_ns = (int64_t)service.watchdog_us * 1000, gpu_ns = 0;
    int64_t worker_ns = pipeline_probe_ns(server->catalog.pipeline, server->now_ns);
    const struct live_feed *feed = NULL;
    TAILQ_FOREACH (feed, &server->feeds, link)
        gpu_ns = MAX(gpu_ns, feed->trend.stalled_ns);
    if (MAX(gpu_ns, worker_ns) <= limit_ns) {
        sd_notify(0, "WATCHDOG=1");
        return;
    }
    bool gpu = gpu_ns > limit_ns;
    log_line(LOG_ERR, "stuck: %s for %.1f s; asking for a restart",
             gpu ? "the GPU has finished nothing" : "a worker has been at one sample",
             (double)(gpu ? gpu_ns : worker_ns) / NS_PER_S);
    service.watchdog_us = 0;
    sd_notify(0, "WATCHDOG=trigger");
}

/* The journal may not learn which unit a line is from if the process exits right after it. */
void service_refuse(void)
{
    log_line(LOG_ERR, "%s", status_message());
    sd_notifyf(0, "STATUS=%s", TEXT_ESCAPED(status_message()));
}

void service_start(void)
{
    if (sd_watchdog_enabled(0, &service.watchdog_us) <= 0)
        service.watchdog_us = 0;
    service.present = sd_notify(0, "READY=1") > 0;
}

int64_t service_advance(const struct server *server)
{
    if (!service.present)
        return INT64_MAX;
    if (server->now_ns >= service.due_ns) {
        int64_t pause_ns = service.watchdog_us ? (int64_t)service.watchdog_us * 1000 / 4 : NS_PER_S;
        service.due_ns = server->now_ns + MIN(pause_ns, NS_PER_S);
        report_status(server);
        if (service.watchdog_us)
            feed_watchdog(server);
    }
    return service.due_ns;
}

void service_stop(void)
{
    sd_notify(0, "STOPPING=1");
}
