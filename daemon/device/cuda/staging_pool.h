/* A GPU's staging buffers. Workers write entries into a buffer; then its own thread executes it and
 * frees it. So no part of a buffer is reused until the host has seen its last reader complete, and
 * the buffers overlap one another. */
#pragma once

#include "daemon/device/cuda/staging_buffer.h"

/* These two block. */
br_status staging_pool_create(const struct gpu *gpu, struct staging_pool **pool);
void staging_pool_destroy(struct staging_pool *pool);

/* Whether an empty buffer of the slot's GPU has that much. */
bool staging_can_hold(const struct slot_memory *slot, struct staging_sizes sizes);

/* The entry is the caller's until it commits it. `transform` is NULL if the entry will have no
 * source, and otherwise the same for a whole fill. Returns NULL where DEVICE_BUSY applies. */
struct staging_entry *staging_reserve_entry(const struct slot_memory *slot, struct fill *fill,
                                            const struct transform *transform,
                                            struct staging_sizes sizes);
void staging_commit_entry(const struct staging_entry *entry);

/* Submits the buffer that is open for the slot, if there is one. */
void staging_flush_slot(const struct slot_memory *slot);
