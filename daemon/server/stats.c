#include "daemon/server/stats.h"

#include "common/surroundings.h"
#include "common/text.h"
#include "daemon/cache/budget.h"
#include "daemon/log.h"

#include <stdio.h>
#include <unistd.h>

void stats_read_command(struct session *session)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/cmdline", session->pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return; /* it is in another PID namespace, or gone */
    size_t size = fread(session->command, 1, sizeof session->command - 1, file);
    fclose(file);
    while (size > 0 && !session->command[size - 1])
        size--;
    for (size_t i = 0; i < size; i++)
        if (!session->command[i])
            session->command[i] = ' ';
}

static void put_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)MIN(count, INT64_MAX)));
}

static void put_real(json_t *object, const char *key, double real)
{
    json_object_set_new(object, key, json_real(real));
}

static void put_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, json_string(TEXT_ESCAPED(text)));
}

static json_t *put_part(json_t *object, const char *key, json_t *part)
{
    json_object_set_new(object, key, part);
    return part;
}

static void put_totals(json_t *out, const struct totals *totals, struct rates rates)
{
    const uint64_t *counters = totals->counters;
    put_count(out, "samples_made", counters[COUNTER_MADE]);
    put_count(out, "samples_served", totals->served);
    put_count(out, "bad_samples", counters[COUNTER_BAD]);
    put_real(out, "made_per_s", rates.made_per_s);
    put_real(out, "served_per_s", rates.served_per_s);
    put_real(out, "sharing",
             rates.made_per_s > 0
                 ? rates.served_per_s / rates.made_per_s
                 : (double)totals->served / (double)MAX(counters[COUNTER_MADE], 1));
    put_real(out, "read_seconds", (double)counters[COUNTER_READ_NS] / NS_PER_S);
    put_real(out, "work_seconds", (double)counters[COUNTER_WORK_NS] / NS_PER_S);
    put_text(out, "bottleneck", cause_name(rates.cause));
    json_t *decoders = put_part(out, "decoders", json_object());
    put_count(decoders, "cpu", counters[DECODER_CPU]);
    put_count(decoders, "cuda", counters[DECODER_CUDA]);
    put_count(decoders, "hardware", 0); /* a documented key; the JPEG engines are not used */
    put_count(out, "index_hits", counters[COUNTER_INDEX_HITS]);
    put_count(out, "pixel_hits", counters[DECODER_CACHE]);
}

static json_t *describe_ring(const struct live_ring *ring)
{
    uint32_t leased = 0, filling = 0, lent = 0;
    for (uint32_t i = 0; i < ring->ring.slot_count; i++) {
        const struct slot *slot = ring->ring.slots[i];
        bool written =
            slot->state != SLOT_EMPTY && slot->state != SLOT_READY && slot->state != SLOT_FAILED;
        leased += slot->leases > 0;
        filling += written;
        lent += !written && slot->leases > 0;
    }
    json_t *out = json_object();
    put_text(out, "device", ring->arena.device->name);
    put_count(out, "bytes", ring->bytes);
    put_count(out, "slots", ring->ring.slot_count);
    put_count(out, "slots_leased", leased);
    json_t *states = put_part(out, "slot_states", json_object());
    put_count(states, "filling", filling);
    put_count(states, "lent", lent);
    put_count(states, "free", ring->ring.slot_count - filling - lent);
    return out;
}

static json_t *describe_feed(const struct live_feed *feed)
{
    json_t *out = json_object();
    put_count(out, "id", feed->id);
    put_text(out, "dataset", feed->plan.dataset->path);
    put_count(out, "samples", feed->plan.steps.samples);
    put_count(out, "batch_size", feed->plan.steps.batch_size);
    put_count(out, "rank", feed->plan.steps.rank);
    put_count(out, "world_size", feed->plan.steps.world_size);
    put_totals(out, &feed->totals, feed_rates(feed));
    json_t *rings = put_part(out, "rings", json_array());
    const struct ring *ring = NULL;
    LIST_FOREACH (ring, &feed->feed.rings, link)
        json_array_append_new(rings, describe_ring((const struct live_ring *)ring));
    return out;
}

static int64_t oldest_lease_ns(const struct session *session)
{
    int64_t oldest_ns = 0;
    for (uint32_t i = 0; i < session->subscription.credits; i++) {
        const struct lease *lease = &session->subscription.leases[i];
        if (lease->state == LEASE_ANNOUNCED || lease->state == LEASE_RELEASED)
            oldest_ns = MAX(oldest_ns, session->server->now_ns - lease->since_ns);
    }
    return oldest_ns;
}

static json_t *describe_subscription(const struct session *session)
{
    struct rates rates = session_rates(session);
    json_t *out = json_object();
    put_count(out, "id", session->id);
    put_count(out, "pid", (uint64_t)session->pid);
    put_text(out, "command", session->command);
    put_count(out, "feed", session->ring->feed->id);
    put_text(out, "device", session->device->name);
    put_count(out, "epoch", session->at.epoch);
    put_count(out, "position", session->at.position);
    put_count(out, "samples_served", session->served);
    put_real(out, "served_per_s", rates.served_per_s);
    put_real(out, "waiting", rates.waiting);
    put_real(out, "waited_seconds", (double)session->waited_ns / NS_PER_S);
    put_real(out, "oldest_lease_seconds", (double)oldest_lease_ns(session) / NS_PER_S);
    return out;
}

static json_t *describe_listing(const struct session *session)
{
    json_t *out = json_object();
    put_count(out, "pid", (uint64_t)session->pid);
    put_text(out, "dataset", session->path);
    put_count(out, "listed", session->listed);
    return out;
}

char *stats_json(const struct server *server)
{
    json_t *all = json_object();
    put_text(all, "version", BATCHRING_VERSION);
    put_count(all, "pid", (uint64_t)getpid());
    put_count(all, "uid", geteuid());
    struct surroundings own = surroundings_own();
    put_part(all, "pid_namespace", json_integer((json_int_t)own.pid_namespace));
    put_part(all, "shm", json_integer((json_int_t)own.shm));
    put_real(all, "uptime_seconds", (double)(server->now_ns - server->started_ns) / NS_PER_S);
    put_count(all, "threads", server->settings.threads);
    put_text(all, "config", server->settings.config);
    put_part(all, "reload_failed", json_boolean(server->config_is_stale));
    put_count(all, "cache_bytes", cache_budget_used_bytes());
    put_count(all, "cache_limit_bytes", cache_budget_allowed_bytes());
    put_totals(all, &server->totals, server_rates(server));

    json_t *feeds = put_part(all, "feeds", json_array());
    json_t *subscriptions = put_part(all, "subscriptions", json_array());
    json_t *listings = put_part(all, "listings", json_array());
    const struct live_feed *feed = NULL;
    TAILQ_FOREACH (feed, &server->feeds, link)
        json_array_append_new(feeds, describe_feed(feed));
    const struct session *session = NULL;
    TAILQ_FOREACH (session, &server->sessions, link) {
        if (session->subscription.ring)
            json_array_append_new(subscriptions, describe_subscription(session));
        else if (session->stage == STAGE_LISTING)
            json_array_append_new(listings, describe_listing(session));
    }
    char *text = json_dumps(all, JSON_COMPACT | JSON_REAL_PRECISION(9));
    json_decref(all);
    if (!text)
        log_fatal("out of memory");
    return text;
}
