#include "daemon/image.h"

#include "daemon/augment/augment.h"
#include "daemon/cache/seek_index.h"

/* Damage outside the region must not cost the sample, or batches would depend on the cache. */
static bool decode_for_cache(const struct image_job *job, const struct picture *picture,
                             struct pixels *region)
{
    struct pixels whole;
    br_status status =
        picture_decode(picture, picture_upright(picture), &job->scratch->picture, &whole);
    cache_keep(&job->visit, picture, status ? NULL : &whole);
    if (status)
        return false;
    struct rect part = job->region;
    *region = (struct pixels){whole.data + part.y * whole.stride + 3 * (size_t)part.x, whole.stride,
                              part.width, part.height};
    return true;
}

br_status image_decode(const struct image_job *job, struct pixels *region)
{
    struct picture picture = job->picture;
    if (job->visit.needs_index)
        picture.jpeg.index = cache_store_index(
            &job->visit, seek_index_build(&picture, &job->scratch->picture.stored));
    if (job->visit.wants_pixels && decode_for_cache(job, &picture, region))
        return BR_OK;
    return picture_decode(&picture, job->region, &job->scratch->picture, region);
}

br_status image_finish(const struct image_job *job, const struct pixels *region, uint8_t *out)
{
    if (augment_wanted(job->recipe))
        return augment_image(region, job, out);
    return resize_image(region, &job->geometry, job->format, &job->scratch->resize, out);
}

void image_scratch_relax(struct image_scratch *scratch)
{
    buffer_relax(&scratch->picture.stored);
    buffer_relax(&scratch->picture.upright);
    buffer_relax(&scratch->resize);
    buffer_relax(&scratch->canvas);
}
