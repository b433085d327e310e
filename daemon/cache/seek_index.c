#include "daemon/cache/seek_index.h"

#include "daemon/decode/jpeg.h"

#include <stdlib.h>

/* The index keeps the first point in each interval of this many bytes of data. */
enum { INTERVAL_BYTES = 256 };

static size_t get_max_bytes(size_t data_bytes)
{
    return seek_index_bytes(&(struct seek_index){(uint32_t)(data_bytes / INTERVAL_BYTES + 1)});
}

size_t seek_index_get_max_bytes(const struct picture *picture)
{
    bool is_indexable =
        picture->jpeg.plain && picture->jpeg.single_scan && picture->size >= JPEG_SCAN_WORTH_BYTES;
    return is_indexable ? get_max_bytes(picture->size) : 0;
}

/* It has the point at the start of the scan. */
static struct seek_index *create_index(size_t data_bytes)
{
    struct seek_index *index = malloc(get_max_bytes(data_bytes));
    if (index) {
        index->point_count = 1;
        index->points[0] = (struct seek_point){0};
    }
    return index;
}

static void offer_point(struct seek_index *index, struct seek_point point)
{
    uint32_t last_bit = index->points[index->point_count - 1].bit;
    if (point.bit / (8 * INTERVAL_BYTES) > last_bit / (8 * INTERVAL_BYTES))
        index->points[index->point_count++] = point;
}

struct seek_index *seek_index_build(const struct picture *picture, struct buffer *scratch)
{
    const struct scan *scan =
        seek_index_get_max_bytes(picture) ? jpeg_scan_open(picture, 0, scratch) : NULL;
    struct seek_index *index = scan ? create_index(picture->size) : NULL;
    if (!index)
        return NULL;
    uint32_t step_mcus =
        (uint32_t)howmany((size_t)scan->mcu_count * (INTERVAL_BYTES / 4), picture->size);
    for (struct scan_cursor cursor = {0}; cursor.mcu < scan->mcu_count;) {
        offer_point(index, (struct seek_point){.bit = cursor.bit,
                                               .block = cursor.mcu * scan->block_count,
                                               .dc = {cursor.dc[0], cursor.dc[1], cursor.dc[2]}});
        if (!scan_skim(scan, &cursor, MIN(cursor.mcu + step_mcus, scan->mcu_count))) {
            free(index);
            return NULL;
        }
    }
    return index;
}

struct seek_index *seek_index_from_points(const struct seek_point *points, uint32_t count)
{
    struct seek_index *index = create_index(points[count - 1].bit / 8);
    for (uint32_t i = 1; index && i < count; i++)
        offer_point(index, points[i]);
    return index;
}
