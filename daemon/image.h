/* One sample's image on its way into a slot. */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/transform/resize.h"

/* One worker's scratch space. Zeroed, it is ready. */
struct image_scratch {
    struct picture_scratch picture;
    struct buffer resize, canvas;
};

struct fill;

/* Valid during the call that receives it. */
struct image_job {
    struct fill *fill;
    uint32_t row;
    size_t offset; /* of the image in its slot */

    struct picture picture;
    bool from_cache; /* the picture is then raw pixels */
    struct cache_visit visit;
    bool use_device_decoder;     /* if the device has one that supports the picture */
    struct buffer *saved_pixels; /* the device's, from one call for this row to the next */
    struct geometry geometry;
    struct rect region; /* taps_region(&geometry) */
    const struct image_format *format;

    const struct options *recipe;
    struct draw_key key;
    struct image_scratch *scratch;
};

/* Decodes the job's region on this thread, and gives the cache the index or pixels that it needs.
 */
br_status image_decode(const struct image_job *job, struct pixels *region);

/* Makes the whole image from that region, on this thread. */
br_status image_finish(const struct image_job *job, const struct pixels *region, uint8_t *out);

/* Gives back what a rare large image has taken. */
void image_scratch_relax(struct image_scratch *scratch);
