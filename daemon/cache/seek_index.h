/* Builds the seek index of a baseline JPEG. */
#pragma once

#include "daemon/decode/picture.h"
#include "daemon/entropy/scan.h"

/* A bound on the size of the picture's index. 0 for any picture but a baseline JPEG, and for one
 * so small that an index would save nothing. */
size_t seek_index_get_max_bytes(const struct picture *picture);

/* Skims the whole picture. NULL if it gets no index or is damaged. The caller frees the index. */
struct seek_index *seek_index_build(const struct picture *picture, struct buffer *scratch);

/* Takes enough of the `count` points that the GPU has found. NULL without memory. */
struct seek_index *seek_index_from_points(const struct seek_point *points, uint32_t count);

static inline size_t seek_index_bytes(const struct seek_index *index)
{
    return sizeof *index + index->point_count * sizeof index->points[0];
}
