#include "daemon/cache/budget.h"
#include "daemon/host.h"
#include "daemon/server/session.h"

#define PROBE_NS (100 * NS_PER_MS)
/* The daemon is the bottleneck if a trainer waits this much while its feed is this busy. The second
 * matters because a trainer that runs ahead of its own GPU work also waits, for its credits. */
#define WAITING_LEAST 0.1
#define BUSY_LEAST 0.75

const char *cause_name(enum cause cause)
{
    static const char *const names[CAUSE_COUNT] = {"trainers", "storage", "decode", "gpu"};
    return names[cause];
}

static struct reading session_read(const struct session *session)
{
    bool reported = session->trend.progress != session->served + session->waited_ns;
    return (struct reading){.at_ns = session->server->now_ns,
                            .served = session->served,
                            .waited_ns = session->waited_ns +
                                         (reported ? 0 : (uint64_t)session->trend.stalled_ns)};
}

static struct reading feed_read(const struct live_feed *feed)
{
    struct reading reading = {.at_ns = feed->server->now_ns,
                              .made = feed->totals.counters[COUNTER_MADE],
                              .served = feed->totals.served};
    for (int cause = 0; cause < CAUSE_COUNT; cause++)
        reading.causes[cause] = feed->trend.causes[cause];
    return reading;
}

static void trend_record(struct trend *trend, struct reading reading)
{
    if (trend->count == 0 ||
        reading.at_ns >= trend->readings[(trend->count - 1) % TREND_READINGS].at_ns + NS_PER_S)
        trend->readings[trend->count++ % TREND_READINGS] = reading;
}

static void trend_note_stall(struct trend *trend, uint64_t progress, int64_t stalled_ns)
{
    trend->stalled_ns = progress == trend->progress ? trend->stalled_ns + stalled_ns : 0;
    trend->progress = progress;
}

static struct rates trend_rates(const struct trend *trend, struct reading now)
{
    struct reading then =
        trend->readings[trend->count < TREND_READINGS ? 0 : trend->count % TREND_READINGS];
    double span_ns = (double)(now.at_ns - then.at_ns);
    if (trend->count == 0 || span_ns <= 0)
        return (struct rates){0};
    double waiting = ((double)now.waited_ns - (double)then.waited_ns) / span_ns;
    struct rates rates = {(double)(now.made - then.made) * NS_PER_S / span_ns,
                          (double)(now.served - then.served) * NS_PER_S / span_ns,
                          MIN(MAX(waiting, 0), 1), CAUSE_TRAINERS};
    uint64_t idle = now.causes[CAUSE_TRAINERS] - then.causes[CAUSE_TRAINERS], busy = 0, most = 0;
    for (int cause = CAUSE_TRAINERS + 1; cause < CAUSE_COUNT; cause++) {
        uint64_t found = now.causes[cause] - then.causes[cause];
        rates.cause = found > most ? (enum cause)cause : rates.cause;
        most = MAX(most, found);
        busy += found;
    }
    if ((double)busy < BUSY_LEAST * (double)(busy + idle))
        rates.cause = CAUSE_TRAINERS;
    return rates;
}

struct rates session_rates(const struct session *session)
{
    return trend_rates(&session->trend, session_read(session));
}

struct rates feed_rates(const struct live_feed *feed)
{
    struct rates rates = trend_rates(&feed->trend, feed_read(feed));
    const struct subscription *each = NULL;
    TAILQ_FOREACH (each, &feed->feed.subscriptions, link) {
        double waiting = session_rates(each->user).waiting;
        rates.waiting = MAX(rates.waiting, waiting);
    }
    if (rates.waiting < WAITING_LEAST)
        rates.cause = CAUSE_TRAINERS;
    return rates;
}

struct rates server_rates(const struct server *server)
{
    struct rates all = {0};
    const struct live_feed *feed = NULL;
    TAILQ_FOREACH (feed, &server->feeds, link) {
        struct rates own = feed_rates(feed);
        all.made_per_s += own.made_per_s;
        all.served_per_s += own.served_per_s;
        if (own.cause != CAUSE_TRAINERS && own.waiting > all.waiting) {
            all.waiting = own.waiting;
            all.cause = own.cause;
        }
    }
    const struct session *session = NULL;
    TAILQ_FOREACH (session, &server->sessions, link)
        if (session->stage == STAGE_LISTING && all.cause == CAUSE_TRAINERS)
            all.cause = CAUSE_STORAGE;
    return all;
}

/* A trainer reports its waiting only with a release, so one that gets nothing reports nothing. It
 * is taken to be waiting while it has room for a batch that is still being made. */
static bool is_starved(const struct session *session)
{
    uint32_t lent = 0, reserved = 0;
    for (uint32_t i = 0; i < session->subscription.credits; i++) {
        lent += session->subscription.leases[i].state == LEASE_ANNOUNCED;
        reserved += session->subscription.leases[i].state == LEASE_RESERVED;
    }
    return lent < session->options.hold && reserved > 0;
}

static enum cause feed_probe(const struct live_feed *feed)
{
    bool copying = false;
    const struct ring *ring = NULL;
    LIST_FOREACH (ring, &feed->feed.rings, link)
        for (uint32_t i = 0; i < ring->slot_count; i++)
            copying |= ring->slots[i]->state == SLOT_COPYING;
    if (feed->feed.fills == 0)
        return copying ? CAUSE_GPU : CAUSE_TRAINERS;
    enum cause cause = line_probe(feed->line);
    /* On cpu, a fill that has left the workers is finished. */
    return cause == CAUSE_GPU && !feed->is_on_gpu ? CAUSE_TRAINERS : cause;
}

static void probe(struct server *server, int64_t elapsed_ns)
{
    struct live_feed *feed = NULL;
    TAILQ_FOREACH (feed, &server->feeds, link) {
        trend_record(&feed->trend, feed_read(feed));
        enum cause cause = feed_probe(feed);
        feed->trend.causes[cause]++;
        trend_note_stall(&feed->trend,
                         (uint64_t)feed->feed.finished_ns + feed->trend.causes[CAUSE_TRAINERS],
                         cause == CAUSE_GPU ? elapsed_ns : 0);
        const struct subscription *each = NULL;
        TAILQ_FOREACH (each, &feed->feed.subscriptions, link) {
            struct session *session = each->user;
            trend_note_stall(&session->trend, session->served + session->waited_ns,
                             is_starved(session) ? elapsed_ns : 0);
            trend_record(&session->trend, session_read(session));
        }
    }
}

/* The caches stop growing while others need the memory, whatever their limit allows. */
static void fit_caches(const struct server *server)
{
    size_t possible = cache_budget_used_bytes() + host_spare_bytes() / 2;
    cache_budget_set(MIN(server->settings.cache_bytes, possible));
}

int64_t monitor_advance(struct server *server)
{
    if (TAILQ_EMPTY(&server->feeds)) {
        server->probed_ns = 0;
        return INT64_MAX;
    }
    if (server->now_ns >= server->probed_ns + PROBE_NS) {
        if (server->now_ns / NS_PER_S != server->probed_ns / NS_PER_S)
            fit_caches(server);
        probe(server, server->probed_ns ? server->now_ns - server->probed_ns : 0);
        server->probed_ns = server->now_ns;
    }
    return server->probed_ns + PROBE_NS;
}
