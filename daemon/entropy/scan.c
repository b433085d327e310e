#include "daemon/entropy/scan.h"

#include <endian.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

enum {
    LAST_COEFFICIENT = 63,
    /* The end of the data is checked after each MCU, and a symbol has under 4 bytes. */
    OVERRUN_BYTES = SCAN_BLOCKS_MAX * 64 * 4 + 16,
    RESTART_MARKER = 0xd0,
};

const uint8_t scan_zigzag[64] = {ZIGZAG_ORDER};

bool scan_lay_out(struct scan *scan)
{
    scan->mcu_width = scan->mcu_height = 0;
    scan->block_count = 0;
    for (uint32_t c = 0; c < scan->component_count; c++) {
        struct scan_component *component = &scan->components[c];
        if (scan->component_count == 1) /* a lone component's sampling factors mean nothing */
            component->across = component->down = 1;
        scan->mcu_width = MAX(scan->mcu_width, 8 * component->across);
        scan->mcu_height = MAX(scan->mcu_height, 8 * component->down);
        for (int i = 0; i < component->across * component->down; i++) {
            if (scan->block_count == SCAN_BLOCKS_MAX)
                return false;
            scan->blocks[scan->block_count++] = (struct scan_block){
                &scan->dc[component->dc_table], &scan->ac[component->ac_table], c};
        }
    }
    if (!scan->mcu_width || !scan->mcu_height)
        return false;
    scan->columns = (uint32_t)howmany(scan->width, scan->mcu_width);
    scan->mcu_count = scan->columns * (uint32_t)howmany(scan->height, scan->mcu_height);
    scan->segment_mcus = scan->restart_interval ? scan->restart_interval : scan->mcu_count;
    for (int i = 0; i < SCAN_TABLES; i++)
        if (!huffman_validate(&scan->dc[i], false) || !huffman_validate(&scan->ac[i], true))
            return false;
    return true;
}

void scan_build_tables(struct scan *scan)
{
    for (int i = 0; i < SCAN_TABLES; i++) {
        huffman_build_tables(&scan->dc[i], false);
        huffman_build_tables(&scan->ac[i], true);
    }
}

/* A segment has a byte of data and a marker. */
static size_t segments_at_most(size_t size, bool restarts)
{
    return restarts ? size / 3 + 1 : 1;
}

size_t scan_memory_bytes(size_t input_size, bool has_restarts)
{
    return segments_at_most(input_size, has_restarts) * sizeof(uint32_t) + input_size +
           OVERRUN_BYTES;
}

/* Copies up to the first byte 0xff, or `size` bytes, and returns how many. It may read and write
 * up to 63 bytes more. Runs are short, so one inline pass costs less than memchr and memcpy. */
static size_t copy_until_marker(uint8_t *out, const uint8_t *in, size_t size)
{
#ifdef __SSE2__
    for (size_t offset = 0; offset < size; offset += 64) {
        uint64_t mask = 0;
#pragma GCC unroll 4
        for (size_t i = 0; i < 64; i += 16) {
            __m128i bytes = _mm_loadu_si128((const __m128i *)(in + offset + i));
            _mm_storeu_si128((__m128i *)(out + offset + i), bytes);
            mask |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(-1))) << i;
        }
        if (mask)
            return MIN(offset + (size_t)__builtin_ctzll(mask), size);
    }
    return size;
#else
    const uint8_t *end = memccpy(out, in, 0xff, size);
    return end ? (size_t)(end - 1 - out) : size;
#endif
}

void scan_load(struct scan *scan, size_t min_bytes)
{
    size_t max_count = segments_at_most(scan->input_size, scan->restart_interval);
    uint32_t *ends = (uint32_t *)(scan + 1), count = 0;
    uint8_t *data = (uint8_t *)(ends + max_count), *out = data;
    const uint8_t *bytes = scan->input, *end = bytes + scan->input_size;
    for (; bytes < end && (size_t)(out - data) < min_bytes; bytes += 2) {
        size_t run_bytes = copy_until_marker(out, bytes, (size_t)(end - bytes));
        out += run_bytes;
        bytes += run_bytes;
        if (end - bytes < 2)
            break;
        if (bytes[1] == 0)
            *out++ = 0xff;
        else if (bytes[1] == RESTART_MARKER + count % 8 && count + 1 < max_count)
            ends[count++] = 8 * (uint32_t)(out - data);
        else
            break;
    }
    ends[count++] = 8 * (uint32_t)(out - data);
    memset(out, 0, OVERRUN_BYTES);
    scan->data = data;
    scan->segment_end_bits = ends;
    scan->segment_count = count;
}

/* Upsampling blends in a neighbouring sample, and libjpeg upsamples a narrow image differently. */
static void cover_axis(int32_t *begin, int32_t *length, int32_t extent, int32_t mcu_extent)
{
    int32_t margin = mcu_extent > 8 ? 2 : 0;
    int32_t end = MIN(*begin + *length + margin, extent);
    *begin = MAX(MIN(*begin - margin, end - 4 * margin), 0) / mcu_extent;
    *length = howmany(end, mcu_extent) - *begin;
}

struct rect scan_cover(const struct scan *scan, struct rect stored)
{
    cover_axis(&stored.x, &stored.width, scan->width, scan->mcu_width);
    cover_axis(&stored.y, &stored.height, scan->height, scan->mcu_height);
    return stored;
}

struct rect scan_pixels(const struct scan *scan, struct rect cover)
{
    int32_t left = cover.x * scan->mcu_width, top = cover.y * scan->mcu_height;
    return (struct rect){left, top, MIN(cover.width * scan->mcu_width, scan->width - left),
                         MIN(cover.height * scan->mcu_height, scan->height - top)};
}

/* `window` starts with `count` bits of the data, which goes on at `next`. */
struct bits {
    const uint8_t *next;
    uint64_t window;
    unsigned count;
};

/* Leaves at least 56 bits. A step takes at most 31, so the next one can be looked up before the
 * refill that goes with it, and the two loads overlap. */
INLINE void bits_refill(struct bits *bits)
{
    uint64_t bytes;
    memcpy(&bytes, bits->next, sizeof bytes);
    bits->window |= be64toh(bytes) >> bits->count;
    bits->next += (bits->count ^ 63) / 8;
    bits->count |= 56;
}

INLINE void bits_take(struct bits *bits, uint32_t step)
{
    bits->window <<= step & 63;
    bits->count -= step_bits(step);
}

INLINE struct bits bits_from(const uint8_t *data, uint32_t bit)
{
    struct bits bits = {data + bit / 8, 0, 0};
    bits_refill(&bits);
    bits_take(&bits, bit % 8);
    return bits;
}

INLINE uint32_t bits_tell(const struct bits *bits, const uint8_t *data)
{
    return 8 * (uint32_t)(bits->next - data) - bits->count;
}

/* For a single symbol this writes a zero where there is one, or where its value will go. */
INLINE void put_first(int16_t *block, size_t last, uint32_t step)
{
    block[scan_zigzag[last + 1 + step_first_run(step)]] = (int16_t)step_first_value(step);
}

/* With no `block` it only skims. A pair that may reach past the block's end, where the second code
 * would belong to another table, is taken apart. */
INLINE bool read_ac(const struct huffman *huffman, struct bits *bits, int16_t *block)
{
    for (size_t last = 0; last < LAST_COEFFICIENT;) {
        uint32_t step = huffman->pairs[bits->window >> (64 - PAIR_BITS)];
        bits_refill(bits);
        size_t next = last + step_advance(step);
        if (__builtin_expect(next > LAST_COEFFICIENT, 0)) {
            if (next - ADVANCE_END >= LAST_COEFFICIENT) {
                step = huffman_single(huffman, bits->window);
                next = last + step_advance(step);
                if (!step || (next > LAST_COEFFICIENT && next < ADVANCE_END))
                    return false;
            }
            if (next >= ADVANCE_END) {
                if (block)
                    put_first(block, last, step);
                bits_take(bits, step);
                break;
            }
        }
        if (block) {
            put_first(block, last, step);
            block[scan_zigzag[next]] = (int16_t)step_last_value(step, bits->window);
        }
        bits_take(bits, step);
        last = next;
    }
    return true;
}

/* Reads `count` MCUs, all of one segment. `blocks` is for one, or NULL. */
INLINE bool read_mcus(const struct scan *scan, struct scan_cursor *cursor, uint32_t count,
                      int16_t (*const *blocks)[64])
{
    uint32_t segment = scan->restart_interval ? cursor->mcu / scan->restart_interval : 0;
    if (segment >= scan->segment_count || cursor->bit > scan->segment_end_bits[segment])
        return false;
    uint32_t end_bit = scan->segment_end_bits[segment];
    struct bits bits = bits_from(scan->data, cursor->bit);
    for (uint32_t i = 0, b = cursor->mcu_block; i < count; i++, b = 0) {
        for (; b < scan->block_count; b++) {
            unsigned c = scan->blocks[b].component;
            uint32_t step = huffman_single(scan->blocks[b].dc, bits.window);
            bits_refill(&bits);
            int dc = cursor->dc[c] + step_last_value(step, bits.window);
            cursor->dc[c] = (int16_t)dc;
            bits_take(&bits, step);
            int16_t *block = blocks ? *blocks[b] : NULL;
            if (blocks)
                block[0] = (int16_t)dc;
            if (!step || dc != (int16_t)dc || !read_ac(scan->blocks[b].ac, &bits, block))
                return false;
        }
        if (bits_tell(&bits, scan->data) > end_bit)
            return false;
    }
    cursor->mcu += count;
    cursor->mcu_block = 0;
    cursor->bit = bits_tell(&bits, scan->data);
    if (cursor->mcu < (segment + 1) * scan->segment_mcus || cursor->mcu == scan->mcu_count)
        return true;
    bool only_padding = end_bit - cursor->bit < 8;
    *cursor = (struct scan_cursor){.mcu = cursor->mcu, .bit = end_bit};
    return only_padding;
}

bool scan_skim(const struct scan *scan, struct scan_cursor *cursor, uint32_t mcu)
{
    while (cursor->mcu < mcu) {
        uint32_t in_segment = scan->segment_mcus - cursor->mcu % scan->segment_mcus;
        if (!read_mcus(scan, cursor, MIN(mcu - cursor->mcu, in_segment), NULL))
            return false;
    }
    return true;
}

const struct seek_point *seek_index_find_point(const struct seek_index *index, uint32_t block)
{
    const struct seek_point *point = index->points;
    for (uint32_t count = index->point_count; count > 1; count -= count / 2)
        point += point[count / 2].block <= block ? count / 2 : 0;
    return point;
}

bool scan_seek(const struct scan *scan, const struct seek_index *index, struct scan_cursor *cursor,
               uint32_t mcu)
{
    const struct seek_point *point =
        index ? seek_index_find_point(index, mcu * scan->block_count) : NULL;
    if (point && point->block > cursor->mcu * scan->block_count)
        *cursor = (struct scan_cursor){point->block / scan->block_count,
                                       point->block % scan->block_count,
                                       point->bit,
                                       {point->dc[0], point->dc[1], point->dc[2]}};
    /* If a segment is missing, the others may not be where they seem to be. */
    uint32_t segment = mcu / scan->segment_mcus, start = segment * scan->segment_mcus;
    if (start > cursor->mcu && scan->segment_count == howmany(scan->mcu_count, scan->segment_mcus))
        *cursor = (struct scan_cursor){.mcu = start, .bit = scan->segment_end_bits[segment - 1]};
    return scan_skim(scan, cursor, mcu);
}

__attribute__((nonnull)) bool scan_decode(const struct scan *scan, struct scan_cursor *cursor,
                                          int16_t (*const *blocks)[64])
{
    return read_mcus(scan, cursor, 1, blocks);
}
