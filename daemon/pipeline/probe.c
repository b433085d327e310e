#include "daemon/pipeline/probe.h"

#include "daemon/pipeline/line.h"

enum cause line_probe(const struct line *line)
{
    struct pipeline *pipeline = line->readers->pipeline;
    pthread_mutex_lock(&pipeline->lock);
    bool unread = line->parcels_out > line->parcels_loaded || !TAILQ_EMPTY(&line->fills);
    bool with_workers = line->parcels_loaded > 0;
    bool workers_full = line->parcels_loaded >= pipeline->threads || !STAILQ_EMPTY(&line->loaded);
    bool is_blocked = line->is_blocked;
    pthread_mutex_unlock(&pipeline->lock);
    if (is_blocked)
        return CAUSE_GPU;
    if (unread && !workers_full)
        return CAUSE_STORAGE;
    return with_workers ? CAUSE_DECODE : CAUSE_GPU;
}

int64_t pipeline_probe_ns(struct pipeline *pipeline, int64_t now_ns)
{
    int64_t longest_ns = 0;
    for (struct pulse *each = pipeline->pulses; each < pipeline->pulses + pipeline->threads;
         each++) {
        unsigned beats = atomic_load_explicit(&each->beats, memory_order_relaxed);
        if (beats % 2 == 0 || beats != each->seen)
            each->seen_ns = now_ns;
        each->seen = beats;
        longest_ns = MAX(longest_ns, now_ns - each->seen_ns);
    }
    return longest_ns;
}
