/* Gives the rings' bookkeeping real memory and a pipeline. */
#pragma once

#include "daemon/server/server.h"

struct live_feed {
    struct feed feed; /* first, so that a pointer to it is a pointer to this */
    TAILQ_ENTRY(live_feed) link;
    struct server *server;
    uint64_t id;
    struct catalog_entry *entry;
    uint64_t options_hash;
    bool is_on_gpu;
    struct plan plan;
    struct line *line;
    struct totals totals;
    struct trend trend;
};

struct live_ring {
    struct ring ring; /* first, likewise. Its slots' `user` is their struct fill */
    TAILQ_ENTRY(live_ring) link;
    struct live_feed *feed; /* NULL while the memory is being given back */
    struct arena arena;
    bool has_arena, growing;
    struct segment *segments;
    size_t bytes;   /* with what is being allocated */
    unsigned users; /* sessions */
    struct errand errand;
};

/* Finds or makes the ring on `device` for this plan of `entry`. One that has no users when
 * feeds_advance next runs is freed. */
struct live_ring *live_ring_get(struct server *server, struct catalog_entry *entry,
                                const struct plan *plan, uint64_t options_hash,
                                struct device *device);

/* On an errand's thread, while `growing`. */
br_status live_ring_allocate(struct live_ring *ring, uint32_t slots, struct segment **segment);
/* Then on the loop's. */
void live_ring_add(struct live_ring *ring, struct segment *segment);

/* Returns when it next needs to run. */
int64_t feeds_advance(struct server *server);
