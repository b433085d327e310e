/* The conversation with a daemon, and with its successor. */
#include "client/loader.h"

#include <stdlib.h>
#include <string.h>

#define RECONNECT_PAUSE_NS (20 * NS_PER_MS)
#define NO_ROOM_PAUSE_NS (500 * NS_PER_MS)

enum { DYING_MOST_MS = 10000, TASK_POLL_INTERVAL_MS = 1 };

br_status attachment_seek(br_loader *loader)
{
    struct attachment *attachment = loader->attachment;
    if (!attachment || !attachment->subscribed)
        return BR_OK; /* take_subscribed catches up */
    Wire__Seek seek = WIRE__SEEK__INIT;
    seek.generation = ++attachment->generation;
    attachment->tally.epoch = seek.epoch = loader->next.epoch;
    attachment->tally.position = seek.position = loader->next.position;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_SEEK;
    request.seek = &seek;
    br_status status = courier_send(&attachment->courier, &request);
    while (!status && attachment->leases.count > 0) {
        status = courier_release(&attachment->courier, attachment->leases.items[0], false,
                                 &attachment->tally);
        if (!status)
            replies_take(&attachment->leases);
    }
    return status;
}

static br_status attach(br_loader *loader)
{
    struct attachment *attachment = calloc(1, sizeof *attachment);
    if (!attachment)
        return fail_memory("a subscription");
    br_status status = link_open(&attachment->link, &loader->endpoint);
    if (status) {
        free(attachment);
        return status;
    }
    courier_init(&attachment->courier, &attachment->link);
    attachment->mapping.device = loader->device;
    wire__tally__init(&attachment->tally);
    loader->attachment = attachment;
    return BR_OK;
}

static br_status ask(br_loader *loader)
{
    Wire__Subscribe subscribe = loader->subscribe;
    Wire__Resume resume = WIRE__RESUME__INIT;
    if (loader->first_reply) {
        resume.fingerprint = loader->info.fingerprint;
        resume.recipe = loader->first_reply->subscribed->recipe;
        resume.epoch = loader->next.epoch;
        resume.position = loader->next.position;
        subscribe.resume = &resume;
    }
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_SUBSCRIBE;
    request.subscribe = &subscribe;
    loader->attachment->asked = true;
    return courier_send(&loader->attachment->courier, &request);
}

static br_status import_handles(br_loader *loader, Wire__Reply **reply)
{
    struct mapping *mapping = &loader->attachment->mapping;
    return loader->maps_in_background ? mapping_queue_import(mapping, reply)
                                      : mapping_import(mapping, *reply);
}

static br_status take_subscribed(br_loader *loader, Wire__Reply **reply)
{
    struct attachment *attachment = loader->attachment;
    const Wire__Subscribed *subscribed = (*reply)->subscribed;
    if (subscribed->credits <= loader->hold || subscribed->credits > CREDITS_MAX)
        return fail(BR_PROTOCOL, "the daemon offered a ring that does not fit the subscription");
    /* The ring's descriptor was sent before this message. */
    br_status status = link_check(&attachment->link);
    if (!status)
        status = loader_describe(loader, subscribed);
    if (!status)
        status = courier_start(&attachment->courier);
    if (status)
        return status;
    attachment->subscribed = true;
    attachment->credits = subscribed->credits;
    attachment->mapping.slot_bytes = subscribed->slot_bytes;
    attachment->mapping.descriptor = attachment->link.descriptor;
    status = import_handles(loader, reply);
    if (!loader->first_reply) {
        loader->first_reply = *reply;
        *reply = NULL;
    }
    struct cursor start = {subscribed->epoch, subscribed->position};
    return status || cursor_equal(start, loader->next) ? status : attachment_seek(loader);
}

static br_status take_segment(br_loader *loader, Wire__Reply **reply)
{
    uint32_t slot_count = (*reply)->segment->slots;
    if (slot_count == 0 || slot_count > CREDITS_MAX)
        return fail(BR_PROTOCOL, "the daemon sent a segment of %u slots", slot_count);
    loader->attachment->announced_slot_count += slot_count;
    return import_handles(loader, reply);
}

static br_status take_lease(struct attachment *attachment, Wire__Reply **reply)
{
    const Wire__Lease *lease = (*reply)->lease;
    if (lease->credit >= attachment->credits || lease->slot >= attachment->announced_slot_count ||
        attachment->leases.count == attachment->credits)
        return fail(BR_PROTOCOL, "the daemon sent a lease that does not fit the ring");
    br_status status = BR_OK;
    if (lease->generation == attachment->generation)
        attachment->leases.items[attachment->leases.count++] = *reply;
    else
        status = courier_release(&attachment->courier, *reply, false, &attachment->tally);
    if (!status)
        *reply = NULL;
    return status;
}

/* One that comes after its br_labels has given up is of no use. */
static void take_labels(br_loader *loader, const Wire__Labels *labels)
{
    if (!loader->labels || labels->first != loader->label_count || labels->n_labels == 0 ||
        labels->n_labels > loader->info.samples - labels->first)
        return;
    memcpy(loader->labels + labels->first, labels->labels, labels->n_labels * sizeof(int64_t));
    loader->label_count += labels->n_labels;
    loader->attachment->asked_labels = false;
}

br_status loader_take_reply(br_loader *loader, Wire__Reply **reply)
{
    struct attachment *attachment = loader->attachment;
    Wire__Reply__BodyCase kind = (*reply)->body_case;
    if (kind == WIRE__REPLY__BODY_FAILURE)
        return link_failure((*reply)->failure);
    if (kind == WIRE__REPLY__BODY_SUBSCRIBED && !attachment->subscribed)
        return take_subscribed(loader, reply);
    if (kind == WIRE__REPLY__BODY_SEGMENT && attachment->subscribed)
        return take_segment(loader, reply);
    if (kind == WIRE__REPLY__BODY_LEASE && attachment->subscribed)
        return take_lease(attachment, reply);
    if (kind == WIRE__REPLY__BODY_LISTED)
        loader->listed = (*reply)->listed;
    else if (kind == WIRE__REPLY__BODY_LABELS)
        take_labels(loader, (*reply)->labels);
    else
        return fail(BR_PROTOCOL, "the daemon sent a message that is unknown or out of turn");
    return BR_OK;
}

static br_status converse(br_loader *loader, int timeout_ms, bool *heard)
{
    Wire__Reply *reply = NULL;
    br_status status = loader->attachment ? BR_OK : attach(loader);
    if (!status)
        status = courier_receive(&loader->attachment->courier, timeout_ms, &reply);
    if (!status && loader->attachment->link.greeted && !loader->attachment->asked)
        status = ask(loader);
    *heard = reply != NULL;
    if (!status && reply)
        status = loader_take_reply(loader, &reply);
    if (reply)
        wire__reply__free_unpacked(reply, NULL);
    return status ? status : mapping_poll_imports(&loader->attachment->mapping, heard);
}

br_status attachment_ask_labels(struct attachment *attachment, uint64_t first)
{
    Wire__LabelsWanted wanted = WIRE__LABELS_WANTED__INIT;
    wanted.first = first;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_LABELS;
    request.labels = &wanted;
    return courier_send(&attachment->courier, &request);
}

/* A dying daemon's handles may stop working before its lifeline closes. It answers nothing more, so
 * a question tells it from a live one. Returns `status` unless the link fails. */
static br_status blame_dying_daemon(struct attachment *attachment, br_status status)
{
    br_status lost = attachment_ask_labels(attachment, UINT64_MAX);
    struct patience patience = patience_start(DYING_MOST_MS);
    bool answered = false;
    for (int slice_ms = 0; !lost && !answered && (slice_ms = patience_slice_ms(&patience));) {
        Wire__Reply *reply = NULL;
        lost = courier_receive(&attachment->courier, slice_ms, &reply);
        answered = reply && reply->body_case == WIRE__REPLY__BODY_LABELS &&
                   reply->labels->first == UINT64_MAX;
        if (reply)
            wire__reply__free_unpacked(reply, NULL);
    }
    return lost ? lost : status;
}

static br_status give_up_attachment(br_loader *loader, br_status status)
{
    struct attachment *attachment = loader->attachment;
    int64_t pause_ns = RECONNECT_PAUSE_NS;
    if (attachment && attachment->subscribed && status == BR_DEVICE)
        status = blame_dying_daemon(attachment, status);
    /* A dead daemon's memory comes back only when the last of its trainers has unmapped it. */
    if (attachment && status == BR_LIMIT && loader->first_reply && !attachment->subscribed) {
        status = fail(BR_NO_DAEMON, "the restarted daemon has no room: %s", status_message());
        pause_ns = NO_ROOM_PAUSE_NS;
    }
    failure_save(&loader->absence, status);
    loader->retry_ns = status == BR_NO_DAEMON ? clock_now_ns() + pause_ns : 0;
    loader_retire(loader);
    return failure_raise(&loader->absence);
}

br_status loader_pump(br_loader *loader, int timeout_ms, bool *heard)
{
    /* The end of a mapping task does not interrupt the wait for a message. */
    if (loader_has_retired_task(loader) ||
        (loader->attachment && loader->attachment->mapping.task.active))
        timeout_ms = MIN(timeout_ms, TASK_POLL_INTERVAL_MS);
    loader_reap(loader);
    int pause_ms = loader->attachment ? 0 : clock_ms_until(loader->retry_ns);
    if (pause_ms > 0) {
        clock_sleep_ms(MIN(pause_ms, timeout_ms));
        return failure_raise(&loader->absence);
    }
    br_status status = converse(loader, timeout_ms, heard);
    return status ? give_up_attachment(loader, status) : BR_OK;
}

/* A dead daemon's events must not be used, so on cuda this is worth a system call. Its batches are
 * still right, so on cpu the news can wait for the courier. */
void loader_check_daemon(br_loader *loader)
{
    struct attachment *attachment = loader->attachment;
    if (attachment && attachment->subscribed &&
        (loader->device.type == BR_CUDA || !attachment->courier.on_duty) &&
        link_check(&attachment->link))
        loader_retire(loader);
}

void loader_retire(br_loader *loader)
{
    struct attachment *attachment = loader->attachment;
    if (!attachment)
        return;
    replies_clear(&attachment->leases);
    attachment->retired = true;
    attachment->next = loader->retired;
    loader->retired = attachment;
    loader->attachment = NULL;
    loader_reap(loader);
}

/* The link closes last: until then a daemon that is still alive keeps the slots for us. */
void loader_reap(br_loader *loader)
{
    bool in_background = loader->maps_in_background;
    for (struct attachment **at = &loader->retired; *at;) {
        struct attachment *attachment = *at;
        if (attachment->held > 0 || !mapping_try_close(&attachment->mapping, in_background)) {
            at = &attachment->next;
            continue;
        }
        *at = attachment->next;
        attachment->tally.goodbye = true;
        courier_finish(&attachment->courier);
        link_close(&attachment->link, &attachment->tally);
        free(attachment);
    }
}

bool loader_has_retired_task(const br_loader *loader)
{
    const struct attachment *attachment = loader->retired;
    while (attachment && !attachment->mapping.task.active)
        attachment = attachment->next;
    return attachment != NULL;
}
