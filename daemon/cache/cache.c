/* Nothing is evicted: under a shuffle, the least recently used image is the next to be wanted. So
 * records are published with one atomic store and read without a lock. */
#include "daemon/cache/cache.h"

#include "daemon/cache/budget.h"
#include "daemon/cache/seek_index.h"
#include "daemon/cache/store.h"

#include <math.h>
#include <stdlib.h>

enum {
    VERSIONS_MAX = 4, /* a file that keeps changing would use up the budget */
    FILL_VISITS = 5,
    GRADES = 48,
    GRADES_PER_DOUBLING = 4,
    UNINDEXED_COST = 4, /* of a crop, against that from an indexed file of the same size */
};

/* One version of one file. */
struct record {
    uint64_t stamp;
    _Atomic(const struct seek_index *) index; /* or NULL */
    _Atomic(const struct kept_image *) images;
    atomic_bool damaged, being_kept;
    atomic_bool is_index_final;
    atomic_uchar visits; /* up to FILL_VISITS */
    uint8_t version, grade;
    uint8_t lot; /* decides the visit at which its pixels are due */
};

struct image_cache {
    _Atomic(struct record *) *records; /* by dataset_index, so that repeats share one */
    uint64_t count;                    /* at most this many of them get used */
    struct store small, pixels;
    /* The samples seen so far, from which `auto` foresees the rest. */
    atomic_uint_fast64_t seen, record_bytes, seen_bytes[GRADES], kept_bytes[GRADES];
};

struct image_cache *cache_create(const struct dataset *dataset)
{
    if (!dataset->has_images || dataset->raw_channels)
        return NULL;
    uint64_t places = dataset->count;
    for (uint64_t i = 0; dataset->indices.size && i < dataset->count; i++)
        places = MAX(i ? places : 0, (uint64_t)dataset_index(dataset, i) + 1);
    struct image_cache *cache = malloc(sizeof *cache);
    if (!cache)
        return NULL;
    *cache = (struct image_cache){.records = calloc(MAX(places, 1), sizeof cache->records[0]),
                                  .count = MIN(places, dataset->count),
                                  .small = STORE_EMPTY,
                                  .pixels = STORE_EMPTY};
    if (cache->records)
        return cache;
    free(cache);
    return NULL;
}

void cache_destroy(struct image_cache *cache)
{
    if (!cache)
        return;
    store_finish(&cache->small);
    store_finish(&cache->pixels);
    free((void *)cache->records);
    free(cache);
}

bool cache_is_empty(const struct image_cache *cache)
{
    return cache->seen == 0;
}

static _Atomic(struct record *) *place_of(const struct cache_user *user, uint64_t sample)
{
    return &user->cache->records[dataset_index(user->dataset, sample)];
}

static const struct kept_image *image_for(const struct cache_user *user, struct record *record)
{
    const struct kept_image *image = record->images;
    while (image && image->exif != user->exif && !(image->exif && image->orientation == 1))
        image = image->next;
    return image;
}

static bool uses_pixels(const struct cache_user *user)
{
    return user->mode == CACHE_AUTO || user->mode == CACHE_PIXELS;
}

const struct kept_image *cache_find(const struct cache_user *user, uint64_t sample, uint64_t *stamp)
{
    struct record *record = user->cache && uses_pixels(user) ? *place_of(user, sample) : NULL;
    const struct kept_image *image = record ? image_for(user, record) : NULL;
    if (!image || dataset_stamp(user->dataset, sample, stamp) || *stamp != record->stamp)
        return NULL;
    return image;
}

static size_t free_bytes(void)
{
    size_t allowed = cache_budget_allowed_bytes(), used = cache_budget_used_bytes();
    return allowed - MIN(used, allowed);
}

/* With slack of its own, since the next image may be being written while this one is read. */
static size_t image_bytes(int32_t width, int32_t height)
{
    return sizeof(struct kept_image) + 3 * (size_t)width * (size_t)height + BUFFER_SLACK_BYTES;
}

/* How much decoding each byte of kept pixels saves, on a scale of logarithms. The time to decode
 * follows the size of the file. */
static uint8_t grade_of(const struct picture *picture)
{
    double cost = (double)picture->size * (picture->jpeg.single_scan ? 1 : UNINDEXED_COST);
    double ratio = cost / (double)image_bytes(picture->width, picture->height) / UNINDEXED_COST;
    return (uint8_t)fmin(fmax(GRADES - 1 + GRADES_PER_DOUBLING * log2(ratio), 0), GRADES - 1);
}

/* `auto` leaves room for every other sample's index, and for the pixels of every higher grade. */
static size_t reserved_bytes(struct image_cache *cache, unsigned grade)
{
    double scale = fmax((double)cache->count / (double)MAX(cache->seen, 1), 1);
    double bytes = (scale - 1) * (double)cache->record_bytes;
    while (++grade < GRADES)
        bytes +=
            fmax(scale * (double)cache->seen_bytes[grade] - (double)cache->kept_bytes[grade], 0);
    return (size_t)bytes;
}

/* Puts a record for the picture in the place of `old`, which may be NULL. NULL if it cannot. */
static struct record *record_add(const struct cache_user *user, uint64_t sample, struct record *old,
                                 uint64_t stamp, const struct picture *picture)
{
    struct image_cache *cache = user->cache;
    /* The budget pays for the place too. */
    size_t bytes = sizeof(struct record) + sizeof cache->records[0];
    size_t index_bytes = seek_index_get_max_bytes(picture);
    if ((old && old->version + 1 == VERSIONS_MAX) || bytes + index_bytes > free_bytes())
        return NULL;
    struct record *record = store_take(&cache->small, bytes);
    if (record)
        *record = (struct record){.stamp = stamp,
                                  .is_index_final = index_bytes == 0,
                                  .version = old ? old->version + 1 : 0,
                                  .grade = grade_of(picture),
                                  .lot = (uint8_t)(cache->seen % 240)};
    if (!record || !atomic_compare_exchange_strong(place_of(user, sample), &old, record))
        return NULL;
    if (!old) {
        cache->seen++;
        cache->record_bytes += bytes + index_bytes;
        cache->seen_bytes[record->grade] += image_bytes(picture->width, picture->height);
    }
    return record;
}

/* Fresh memory can cost more than decoding, in a virtual machine above all, so the filling is
 * spread over several epochs. `auto` leaves out the first, so that a single epoch pays for no
 * pixels. */
static bool wants_pixels(const struct cache_user *user, struct record *record,
                         const struct picture *picture)
{
    unsigned first = user->mode == CACHE_AUTO, visits = record->visits;
    if (visits < FILL_VISITS)
        record->visits = (unsigned char)(visits + 1);
    size_t bytes = image_bytes(picture->width, picture->height);
    if (visits < first + record->lot % (FILL_VISITS - first) || bytes > free_bytes() ||
        record->damaged)
        return false;
    return user->mode != CACHE_AUTO ||
           bytes + reserved_bytes(user->cache, record->grade) <= free_bytes();
}

struct cache_visit cache_visit(const struct cache_user *user, uint64_t sample, uint64_t stamp,
                               struct picture *picture)
{
    if (!user->cache || stamp == STAMP_UNSETTLED)
        return (struct cache_visit){0};
    struct record *record = *place_of(user, sample);
    if (!record || record->stamp != stamp)
        record = record_add(user, sample, record, stamp, picture);
    if (!record)
        return (struct cache_visit){0};
    const struct seek_index *index = picture->jpeg.index = record->index;
    return (struct cache_visit){user, record, index != NULL, !index && !record->is_index_final,
                                uses_pixels(user) && wants_pixels(user, record, picture)};
}

/* Two decoders may have the same sample. Only one may spend the budget. */
const struct seek_index *cache_store_index(const struct cache_visit *visit,
                                           struct seek_index *index)
{
    struct record *record = visit->record;
    if (!atomic_exchange(&record->is_index_final, true) && index) {
        void *copy = store_take(&visit->user->cache->small, seek_index_bytes(index));
        record->index = copy ? memcpy(copy, index, seek_index_bytes(index)) : NULL;
    }
    free(index);
    return record->index;
}

static void image_add(const struct cache_user *user, struct record *record,
                      const struct picture *picture, const struct pixels *whole)
{
    size_t bytes = image_bytes(whole->width, whole->height);
    struct kept_image *image = store_take(&user->cache->pixels, bytes);
    if (!image)
        return;
    *image = (struct kept_image){record->images, user->exif, picture->orientation, whole->width,
                                 whole->height};
    pixels_pack_rows(whole, image->rgb);
    record->images = image;
    user->cache->kept_bytes[record->grade] += bytes;
}

/* Two workers may have the same sample, for two feeds or epochs. Only one may spend the budget. */
void cache_keep(const struct cache_visit *visit, const struct picture *picture,
                const struct pixels *whole)
{
    struct record *record = visit->record;
    if (!whole)
        record->damaged = true;
    if (!whole || atomic_exchange(&record->being_kept, true))
        return;
    if (!image_for(visit->user, record))
        image_add(visit->user, record, picture, whole);
    record->being_kept = false;
}
