/* Opening and closing a loader. */
#include "client/loader.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *br_error(void)
{
    return status_message();
}

const char *br_version(void)
{
    return BATCHRING_VERSION;
}

br_status loader_check(const br_loader *loader)
{
    if (!loader)
        return fail(BR_INVALID, "the loader is NULL");
    if (loader->process_mark != link_process_mark())
        return fail(BR_INVALID, "a loader cannot be used after fork; open one in the child");
    return BR_OK;
}

static br_status read_options(br_loader *loader, const char *const *options, size_t *count)
{
    struct options parsed;
    options_init(&parsed);
    br_status status = BR_OK;
    for (; !status && options && options[*count]; ++*count)
        status = *count < REQUEST_MAX_OPTIONS
                     ? options_parse(&parsed, options[*count])
                     : fail(BR_LIMIT, "there are more than %d options", REQUEST_MAX_OPTIONS);
    if (!status)
        status = endpoint_find(parsed.socket, &loader->endpoint);
    if (!status)
        status = device_choose(parsed.device, &loader->device);
    loader->hold = (uint32_t)parsed.hold;
    loader->info.timeout_ms = (uint32_t)(parsed.timeout * 1000);
    options_finish(&parsed);
    return status;
}

/* Kept for reconnecting. A process whose folder has been removed can still give absolute paths. */
static br_status keep_request(br_loader *loader, const char *dataset, const char *const *options,
                              size_t count)
{
    Wire__Subscribe *subscribe = &loader->subscribe;
    wire__subscribe__init(subscribe);
    char *directory = getcwd(NULL, 0);
    subscribe->directory = directory ? directory : strdup("/nonexistent");
    subscribe->dataset = strdup(dataset);
    subscribe->options = calloc(count + 1, sizeof(char *));
    bool kept = subscribe->directory && subscribe->dataset && subscribe->options;
    for (; kept && subscribe->n_options < count; subscribe->n_options++)
        kept = (subscribe->options[subscribe->n_options] = strdup(options[subscribe->n_options]));
    if (loader->device.type == BR_CUDA)
        subscribe->gpu_uuid = (ProtobufCBinaryData){UUID_BYTES, loader->device.uuid};
    return kept ? BR_OK : fail_memory("the options");
}

static bool is_mapped(br_loader *loader)
{
    const struct attachment *attachment = loader->attachment;
    return attachment && attachment->subscribed &&
           attachment->mapping.mapped_slot_count >= attachment->credits;
}

br_status br_open_watched(const char *dataset, const char *const *options, br_progress *progress,
                          void *user, br_loader **loader)
{
    if (!dataset || !loader)
        return fail(BR_INVALID, "the dataset or the place for the loader is NULL");
    br_loader *made = calloc(1, sizeof *made);
    if (!made)
        return fail_memory("a loader");
    made->process_mark = link_process_mark();
    size_t count = 0;
    br_status status = wire_prepare_descriptors(); /* before the CUDA driver opens its own */
    if (!status)
        status = read_options(made, options, &count);
    if (!status)
        status = keep_request(made, dataset, options, count);
    if (!status)
        status = loader_wait(
            made, (struct wait){is_mapped, "the ring", made->info.timeout_ms, progress, user});
    if (status) {
        br_close(made);
    } else {
        made->maps_in_background = made->device.type == BR_CUDA;
        *loader = made;
    }
    return status; /* NOLINT(clang-analyzer-unix.Malloc): br_close frees what this process made */
}

br_status br_open(const char *dataset, const char *const *options, br_loader **loader)
{
    return br_open_watched(dataset, options, NULL, NULL, loader);
}

/* If the trainer's streams never finish, the ring stays mapped and leased, and its threads stay,
 * until the process ends. */
void br_close(br_loader *loader)
{
    if (!loader || loader->process_mark != link_process_mark())
        return;
    loader->maps_in_background = false;
    for (struct held *held = loader->held; held < loader->held + COUNT_OF(loader->held); held++)
        if (held->attachment)
            br_release(loader, &held->batch, held->streams[0]);
    loader_retire(loader);
    struct patience patience = patience_start(loader->info.timeout_ms);
    while (loader->retired && loader->held_count == 0 && patience_slice_ms(&patience) > 0) {
        clock_sleep_ms(1);
        loader_reap(loader);
    }
    if (loader->first_reply)
        wire__reply__free_unpacked(loader->first_reply, NULL);
    for (size_t i = 0; i < loader->subscribe.n_options; i++)
        free(loader->subscribe.options[i]);
    free(loader->subscribe.options);
    free(loader->subscribe.dataset);
    free(loader->subscribe.directory);
    free(loader);
}
