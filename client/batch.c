/* Acquiring, reading and releasing batches. */
#include "client/loader.h"

#include <inttypes.h>

/* Also waits while a dead daemon's ring is being unmapped, so that its GPU memory is free before
 * the trainer's next step. */
static bool has_lease(br_loader *loader)
{
    const struct attachment *attachment = loader->attachment;
    return attachment && attachment->leases.count > 0 &&
           attachment->leases.items[0]->lease->slot < attachment->mapping.mapped_slot_count &&
           !loader_has_retired_task(loader);
}

static br_status check_lease(const br_loader *loader, const Wire__Lease *lease)
{
    uint64_t allowed = loader->first_reply->subscribed->bad_samples_allowed;
    if (!cursor_equal((struct cursor){lease->epoch, lease->position}, loader->next))
        return fail(BR_PROTOCOL, "the daemon sent another batch than the next");
    if (lease->failure)
        return link_failure(lease->failure);
    if (lease->n_bad_samples > 0 && loader->bad_samples + lease->n_bad_samples > allowed)
        return fail(BR_BAD_SAMPLE,
                    "more than 1%% of the dataset's %" PRIu64 " samples are bad (batchring check "
                    "lists them); the latest is %s",
                    loader->info.samples, lease->bad_samples[lease->n_bad_samples - 1]);
    return BR_OK;
}

/* Gives the lease back and asks for its batch again, for the caller's next try. */
static br_status refuse_lease(br_loader *loader, br_status status)
{
    struct failure cause;
    failure_save(&cause, status);
    if (attachment_seek(loader))
        loader_retire(loader);
    return failure_raise(&cause);
}

static struct held *hold(br_loader *loader, br_stream stream)
{
    do
        loader->last_held = (loader->last_held + 1) % COUNT_OF(loader->held);
    while (loader->held[loader->last_held].attachment);
    struct held *held = &loader->held[loader->last_held];
    held->attachment = loader->attachment;
    held->reply = replies_take(&loader->attachment->leases);
    held->streams[0] = stream;
    held->stream_count = 1;
    held->attachment->held++;
    loader->held_count++;
    return held;
}

static void present(br_loader *loader, struct held *held)
{
    const Wire__Lease *lease = held->reply->lease;
    struct cursor at = loader->next;
    loader->next = steps_next(&loader->steps, at);
    held->batch = (br_batch){
        .epoch = at.epoch,
        .step = loader->info.steps - steps_left(&loader->steps, at.position),
        .position = at.position,
        .rows = steps_rows(&loader->steps, at.position),
        .samples = steps_samples(&loader->steps, at.position),
        .last_in_epoch = loader->next.epoch != at.epoch,
        .field_count = loader->layout.field_count,
        .fields = held->views.fields,
        .bad_sample_count = (uint32_t)lease->n_bad_samples,
        .bad_samples = (const char *const *)lease->bad_samples,
    };
    loader_view_fields(loader, held->attachment->mapping.slots[lease->slot].address,
                       held->batch.rows, &held->views);
    loader->bad_samples =
        held->batch.last_in_epoch ? 0 : loader->bad_samples + lease->n_bad_samples;
    Wire__Tally *tally = &held->attachment->tally;
    tally->samples += held->batch.samples;
    tally->epoch = loader->next.epoch;
    tally->position = loader->next.position;
}

br_status br_acquire_watched(br_loader *loader, br_stream stream, uint32_t timeout_ms,
                             br_progress *progress, void *user, const br_batch **batch)
{
    if (loader_check(loader))
        return BR_INVALID;
    if (loader->held_count >= loader->hold)
        return fail(BR_INVALID,
                    "%u batches are held, which is the limit; release one, or raise "
                    "the option hold",
                    loader->hold);
    int64_t start_ns = clock_now_ns();
    br_status status =
        loader_wait(loader, (struct wait){has_lease, "the next batch", timeout_ms, progress, user});
    struct attachment *attachment = loader->attachment;
    if (attachment)
        attachment->tally.waited_ns += (uint64_t)(clock_now_ns() - start_ns);
    if (status || !attachment)
        return status;

    const Wire__Lease *lease = attachment->leases.items[0]->lease;
    status = check_lease(loader, lease);
    if (status)
        return refuse_lease(loader, status);
    status = loader->device.ops->await(&attachment->mapping,
                                       &attachment->mapping.slots[lease->slot], stream);
    if (status)
        return status;
    struct held *held = hold(loader, stream);
    present(loader, held);
    *batch = &held->batch;
    return BR_OK;
}

br_status br_acquire(br_loader *loader, br_stream stream, uint32_t timeout_ms,
                     const br_batch **batch)
{
    return br_acquire_watched(loader, stream, timeout_ms, NULL, NULL, batch);
}

/* NULL, with a message for BR_INVALID, unless this loader holds the batch. */
static struct held *held_find(br_loader *loader, const br_batch *batch)
{
    if (loader_check(loader))
        return NULL;
    for (struct held *held = loader->held; held < loader->held + COUNT_OF(loader->held); held++)
        if (&held->batch == batch && held->attachment)
            return held;
    status_format("the batch is not held: it has been released, or is another loader's");
    return NULL;
}

static bool daemon_is_there(br_loader *loader, const struct held *held)
{
    loader_check_daemon(loader);
    return !held->attachment->retired;
}

/* Puts the stream first among the batch's readers. */
static br_status add_stream(struct held *held, br_stream stream)
{
    size_t at = 0;
    while (at < held->stream_count && held->streams[at] != stream)
        at++;
    if (at == STREAMS_MAX)
        return fail(BR_LIMIT, "a batch can be read on at most %d streams", STREAMS_MAX);
    held->stream_count += at == held->stream_count;
    held->streams[at] = held->streams[0];
    held->streams[0] = stream;
    return BR_OK;
}

/* The ready event had completed by the announcement, so a dead daemon's can be left out. */
static br_status read_on(br_loader *loader, struct held *held, br_stream stream)
{
    if (held->streams[0] == stream || loader->device.type == BR_CPU)
        return BR_OK;
    struct mapping *mapping = &held->attachment->mapping;
    br_status status = BR_OK;
    if (daemon_is_there(loader, held))
        status =
            loader->device.ops->await(mapping, &mapping->slots[held->reply->lease->slot], stream);
    return status ? status : add_stream(held, stream);
}

br_status br_add_stream(br_loader *loader, const br_batch *batch, br_stream stream)
{
    struct held *held = held_find(loader, batch);
    return held ? read_on(loader, held, stream) : BR_INVALID;
}

static br_status release(br_loader *loader, struct held *held)
{
    struct attachment *attachment = held->attachment;
    bool tell_daemon = daemon_is_there(loader, held);
    br_status status = loader->device.ops->release(&attachment->mapping, held->reply->lease->credit,
                                                   held->streams, held->stream_count, tell_daemon);
    if (!status && tell_daemon)
        status = courier_release(&attachment->courier, held->reply, loader->device.type == BR_CUDA,
                                 &attachment->tally);
    if (status)
        return status;
    if (!tell_daemon)
        wire__reply__free_unpacked(held->reply, NULL);
    held->attachment = NULL;
    attachment->held--;
    loader->held_count--;
    loader_reap(loader);
    return BR_OK;
}

br_status br_release(br_loader *loader, const br_batch *batch, br_stream stream)
{
    struct held *held = held_find(loader, batch);
    br_status status = held ? read_on(loader, held, stream) : BR_INVALID;
    return status ? status : release(loader, held);
}

br_status br_copy_release(br_loader *loader, const br_batch *batch, void *const *targets,
                          br_stream stream)
{
    struct held *held = held_find(loader, batch);
    br_status status = held ? read_on(loader, held, stream) : BR_INVALID;
    for (uint32_t i = 0; !status && i < batch->field_count; i++)
        if (targets[i])
            status = loader->device.ops->copy(&held->attachment->mapping, targets[i],
                                              batch->fields[i].tensor.data, batch->fields[i].bytes,
                                              stream);
    return status ? status : release(loader, held);
}

br_status br_read(br_loader *loader, const br_batch *batch, const br_field *field, void *host)
{
    struct held *held = held_find(loader, batch);
    if (!held)
        return BR_INVALID;
    if (!field || field < batch->fields || field >= batch->fields + batch->field_count)
        return fail(BR_INVALID, "the field is not one of the batch's");
    return loader->device.ops->read(&held->attachment->mapping, host, field->tensor.data,
                                    field->bytes);
}
