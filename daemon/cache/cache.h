/* What the daemon remembers of one dataset's images, for all its feeds: seek indexes and decoded
 * pixels. What is kept stays, unchanged, until the cache is destroyed. Any thread may call these.
 */
#pragma once

#include "daemon/decode/picture.h"
#include "daemon/source/dataset.h"

struct image_cache;
struct record;

/* NULL for a dataset with nothing to decode, and without memory. */
struct image_cache *cache_create(const struct dataset *dataset);
void cache_destroy(struct image_cache *cache);
bool cache_is_empty(const struct image_cache *cache);

/* One feed's way of using a cache. */
struct cache_user {
    struct image_cache *cache;     /* NULL for CACHE_NONE */
    const struct dataset *dataset; /* the one that it was created for, or an equal one */
    enum cache mode;
    bool exif;
};

/* A whole image, upright. */
struct kept_image {
    const struct kept_image *next;
    bool exif;
    int orientation; /* that was applied */
    int32_t width, height;
    uint8_t rgb[];
};

/* The sample's pixels if they are kept and its file is unchanged, or else NULL. With them comes
 * the file's `stamp`. May block. */
const struct kept_image *cache_find(const struct cache_user *user, uint64_t sample,
                                    uint64_t *stamp);

/* A sample on its way through a decoder. */
struct cache_visit {
    const struct cache_user *user;
    struct record *record;
    bool index_hit;
    bool needs_index;  /* its decoder should build one, for cache_store_index */
    bool wants_pixels; /* the CPU should decode it whole, for cache_keep */
};

/* Gives the picture, which was read with this `stamp`, its seek index if one is cached. */
struct cache_visit cache_visit(const struct cache_user *user, uint64_t sample, uint64_t stamp,
                               struct picture *picture);

/* Copies the index if it still fits, and frees it. NULL says that the file cannot have one. Returns
 * the cached index, or NULL. */
const struct seek_index *cache_store_index(const struct cache_visit *visit,
                                           struct seek_index *index);

/* Copies the whole upright image if it still fits. NULL says that it is damaged. */
void cache_keep(const struct cache_visit *visit, const struct picture *picture,
                const struct pixels *whole);
