#include "daemon/log.h"
#include "daemon/server/session.h"

#include <stdlib.h>

static void hook_fill(struct slot *slot)
{
    const struct live_feed *feed = (struct live_feed *)slot->ring->feed;
    line_choose_decoder(feed->line, feed->feed.fills, feed->feed.fill_depth);
    fill_start(slot->user, slot->at);
}

static void hook_copy(struct slot *slot, const struct slot *source)
{
    fill_copy(slot->user, source->user);
}

static void hook_cancel(struct slot *slot)
{
    fill_cancel(slot->user);
}

static void hook_announce(struct subscription *subscription, uint32_t credit)
{
    reply_lease(subscription->user, credit);
}

static bool hook_event_done(struct subscription *subscription, uint32_t credit)
{
    const struct session *session = subscription->user;
    return !session->events[credit] ||
           session->device->ops->event_done(session->device, session->events[credit]);
}

static const struct ring_hooks hooks = {hook_fill, hook_copy, hook_cancel, hook_announce,
                                        hook_event_done};

static void on_fill_finished(void *about)
{
    struct slot *slot = about;
    const struct fill *fill = slot->user;
    struct live_feed *feed = (struct live_feed *)slot->ring->feed;
    for (int i = 0; i < COUNTER_COUNT; i++) {
        feed->totals.counters[i] += fill->counters[i];
        feed->server->totals.counters[i] += fill->counters[i];
    }
    if (fill->failure.status && fill->failure.status != BR_CANCELLED &&
        fill->failure.status != BR_BAD_SAMPLE)
        log_line(LOG_ERR, "%s", fill->failure.message);
    slot_finish(slot, fill->failure.status == BR_OK, feed->server->now_ns);
}

static struct live_feed *live_feed_get(struct server *server, struct catalog_entry *entry,
                                       const struct plan *plan, uint64_t options_hash,
                                       const struct device *device)
{
    struct live_feed *feed = NULL;
    TAILQ_FOREACH (feed, &server->feeds, link)
        if (feed->entry == entry && feed->options_hash == options_hash &&
            feed->is_on_gpu == device->is_gpu)
            return feed;
    feed = must_calloc(1, sizeof *feed);
    feed_init(&feed->feed, &hooks, plan->steps,
              pipeline_fill_depth(server->catalog.pipeline, device, plan->steps.batch_size));
    feed->server = server;
    feed->id = ++server->last_feed_id;
    feed->entry = entry;
    entry->users++;
    feed->options_hash = options_hash;
    feed->is_on_gpu = device->is_gpu;
    feed->plan = *plan;
    feed->line = line_create(entry->readers, &feed->plan);
    TAILQ_INSERT_TAIL(&server->feeds, feed, link);
    return feed;
}

static void live_feed_destroy(struct live_feed *feed)
{
    TAILQ_REMOVE(&feed->server->feeds, feed, link);
    line_destroy(feed->line);
    catalog_entry_drop(feed->entry);
    free(feed);
}

struct live_ring *live_ring_get(struct server *server, struct catalog_entry *entry,
                                const struct plan *plan, uint64_t options_hash,
                                struct device *device)
{
    struct live_feed *feed = live_feed_get(server, entry, plan, options_hash, device);
    struct live_ring *ring = NULL;
    TAILQ_FOREACH (ring, &server->rings, link)
        if (ring->feed == feed && ring->arena.device == device)
            return ring;
    ring = must_calloc(1, sizeof *ring);
    ring_init(&ring->ring, &feed->feed);
    ring->feed = feed;
    ring->arena = (struct arena){.device = device,
                                 .slot_bytes = plan->layout.slot_bytes,
                                 .host_bytes = plan->host_bytes,
                                 .has_images = plan->image >= 0,
                                 .descriptor = -1};
    TAILQ_INSERT_TAIL(&server->rings, ring, link);
    return ring;
}

br_status live_ring_allocate(struct live_ring *ring, uint32_t slots, struct segment **segment)
{
    const struct device_ops *ops = ring->arena.device->ops;
    br_status status = ring->has_arena ? BR_OK : ops->arena_create(&ring->arena);
    if (status)
        return status;
    ring->has_arena = true;
    struct segment *made = must_calloc(1, sizeof *made + slots * sizeof made->slots[0]);
    made->count = slots;
    for (uint32_t i = 0; i < slots; i++)
        made->slots[i].arena = &ring->arena;
    status = ops->segment_create(&ring->arena, made);
    if (status)
        free(made);
    else
        *segment = made;
    return status;
}

void live_ring_add(struct live_ring *ring, struct segment *segment)
{
    struct segment **end = &ring->segments;
    while (*end)
        end = &(*end)->next;
    *end = segment;
    for (uint32_t i = 0; i < segment->count; i++) {
        struct fill *fill = must_calloc(1, sizeof *fill);
        fill_init(fill, ring->feed->line, &segment->slots[i]);
        fill->finished.done = on_fill_finished;
        fill->finished.about = ring_add_slot(&ring->ring, fill);
    }
}

static void free_memory(void *about)
{
    struct live_ring *ring = about;
    const struct device_ops *ops = ring->arena.device->ops;
    for (struct segment *segment = ring->segments, *next = NULL; segment; segment = next) {
        next = segment->next;
        ops->segment_destroy(&ring->arena, segment);
        free(segment);
    }
    if (ring->has_arena)
        ops->arena_destroy(&ring->arena);
}

static void on_memory_freed(void *about)
{
    ((struct live_ring *)about)->errand.work = NULL;
}

static void live_ring_retire(struct live_ring *ring)
{
    for (uint32_t i = 0; i < ring->ring.slot_count; i++) {
        fill_finish(ring->ring.slots[i]->user);
        free(ring->ring.slots[i]->user);
    }
    ring_finish(&ring->ring);
    if (LIST_EMPTY(&ring->feed->feed.rings))
        live_feed_destroy(ring->feed);
    ring->feed = NULL;
    errand_run(&ring->errand, free_memory, on_memory_freed, ring);
}

int64_t feeds_advance(struct server *server)
{
    int64_t due_ns = INT64_MAX;
    struct live_feed *feed = NULL;
    TAILQ_FOREACH (feed, &server->feeds, link) {
        if (feed->feed.due_ns <= server->now_ns)
            feed_advance(&feed->feed, server->now_ns);
        due_ns = MIN(due_ns, feed->feed.due_ns);
    }
    for (struct live_ring *ring = TAILQ_FIRST(&server->rings), *next = NULL; ring; ring = next) {
        next = TAILQ_NEXT(ring, link);
        if (ring->feed && ring->users == 0 && ring_is_idle(&ring->ring)) {
            live_ring_retire(ring);
        } else if (!ring->feed && !ring->errand.work) {
            TAILQ_REMOVE(&server->rings, ring, link);
            free(ring);
        }
    }
    return due_ns;
}
