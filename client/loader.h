/* A loader outlives daemons. Everything that it has from one daemon is an attachment. */
#pragma once

#include "client/courier.h"
#include "client/mapping.h"
#include "client/patience.h"
#include "common/layout.h"
#include "common/options.h"

enum { STREAMS_MAX = 16 };

struct attachment {
    struct attachment *next; /* among the retired */
    struct link link;
    struct courier courier;
    struct mapping mapping;
    bool asked, subscribed, retired;
    bool asked_labels; /* from loader->label_count on */
    uint32_t credits, generation;
    uint32_t announced_slot_count; /* in all segments so far, mapped or not */
    struct replies leases;         /* announced and not yet acquired */
    uint32_t held;
    Wire__Tally tally;
};

struct field_views {
    br_field fields[FIELDS_MAX];
    int64_t shapes[FIELDS_MAX][FIELD_DIMS_MAX + 1], strides[FIELDS_MAX][FIELD_DIMS_MAX + 1];
};

struct held {
    br_batch batch;
    struct field_views views;
    struct attachment *attachment; /* NULL while nothing is held here */
    Wire__Reply *reply;
    br_stream streams[STREAMS_MAX]; /* that may be reading */
    size_t stream_count;
};

struct br_loader {
    uint64_t process_mark;
    struct endpoint endpoint;
    struct device_choice device;
    Wire__Subscribe subscribe; /* owns its strings */
    uint32_t hold;
    bool maps_in_background; /* on cuda, between br_open and br_close */

    struct attachment *attachment, *retired;
    uint64_t listed;
    struct failure absence; /* why there is no attachment, */
    int64_t retry_ns;       /* and when to try for one again */

    /* From the first daemon's answer. Later ones must agree. */
    Wire__Reply *first_reply;
    br_info info;
    struct field_views views;
    struct layout layout;
    struct steps steps;

    struct cursor next;
    uint64_t bad_samples; /* in this epoch */
    /* Used in rotation, so that a pointer released twice is seldom another batch's by then. */
    struct held held[HOLD_MAX + 1];
    uint32_t held_count, last_held;

    int64_t *labels; /* during br_labels */
    uint64_t label_count;
};

/* loader.c */
br_status loader_check(const br_loader *loader);

/* wait.c */
struct wait {
    bool (*is_done)(br_loader *loader);
    const char *what;
    uint32_t timeout_ms;
    br_progress *progress; /* or NULL */
    void *user;
};

/* Pumps until it is done, through restarts of the daemon. */
br_status loader_wait(br_loader *loader, struct wait wait);

/* attachment.c */

/* Connects if need be, and takes what the daemon sends within `timeout_ms`, setting `heard` if
 * there was anything. On any failure the attachment is retired, and a later call starts anew. */
br_status loader_pump(br_loader *loader, int timeout_ms, bool *heard);
/* Sets the reply to NULL if it keeps it. */
br_status loader_take_reply(br_loader *loader, Wire__Reply **reply);

/* Retires the attachment if its daemon has died. */
void loader_check_daemon(br_loader *loader);
void loader_retire(br_loader *loader);
/* Unmaps the retired attachments that nothing reads any more. */
void loader_reap(br_loader *loader);
/* Whether a retired attachment has an active mapping task. */
bool loader_has_retired_task(const br_loader *loader);

/* Drops the announced leases, and asks for batches from loader->next on. */
br_status attachment_seek(br_loader *loader);
br_status attachment_ask_labels(struct attachment *attachment, uint64_t first);

/* description.c. Takes the first daemon's description, and checks a successor's against it. */
br_status loader_describe(br_loader *loader, const Wire__Subscribed *subscribed);
void loader_view_fields(const br_loader *loader, uint8_t *slot, uint32_t rows,
                        struct field_views *views);
