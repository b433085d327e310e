/* Huffman decoding of a baseline JPEG by one thread, from any block. Every read is bounded by the
 * task's data and its padding, whatever the data contains. */
#pragma once

#include "daemon/device/cuda/jpeg_task.h"

/* A lookup entry describes one symbol: the bits of its code and value together, the bits of its
 * value << 5, and the coefficients that it covers << 9. The last tells how a block ended: an index
 * of 64 or of at least 128 is a valid end, and any other above 64 is not. */
enum : uint32_t {
    END_OF_BLOCK_ADVANCE = 127,
    INVALID_ENTRY = 1 | 64 << 9,
    DC_SIZE_MAX = 11,

    /* The first 10 bits select an entry, or all 16 where they start with six ones, as the long
     * codes of nearly all files do. An entry of 0 stands for any other long code. */
    SHORT_CODE_BITS = 10,
    LONG_CODE_PREFIX = 0xfc00,
    FIRST_LONG_ENTRY = LONG_CODE_PREFIX >> (16 - SHORT_CODE_BITS),

    /* Threads start a new block only after this many symbols, so that a warp seldom diverges. */
    SYMBOLS_PER_STEP = 4,
};

/* Finds the task that this thread block belongs to, and the block's index in that task. */
static __device__ const jpeg_task &find_task(const jpeg_batch *batch, jpeg_grid grid,
                                             uint32_t *thread_block)
{
    const uint32_t *firsts = batch->first_thread_blocks[grid];
    uint32_t low = 0;
    for (uint32_t high = batch->task_count; high - low > 1;) {
        uint32_t middle = (low + high) / 2;
        bool is_before = __ldg(firsts + middle) <= blockIdx.x;
        low = is_before ? middle : low;
        high = is_before ? high : middle;
    }
    *thread_block = blockIdx.x - __ldg(firsts + low);
    return *batch->tasks[low];
}

/* Returns the entry for the code at the top of the 16 bits of `prefix`. */
static __device__ uint32_t search_code(const jpeg_task &task, uint32_t table, uint32_t prefix,
                                       uint32_t max_length)
{
    const huffman_spec &spec = task.huffman_specs[table];
    uint32_t first_code = 0, first_symbol = 0;
#pragma unroll 1
    for (uint32_t length = 1; length <= max_length; length++) {
        uint32_t count = spec.counts[length], offset = (prefix >> (16 - length)) - first_code;
        if (offset < count) {
            uint32_t symbol = spec.symbols[first_symbol + offset], size = symbol & 15;
            uint32_t entry = (length + size) | size << 5;
            if (table < FIRST_AC_TABLE)
                return symbol <= DC_SIZE_MAX ? entry : +INVALID_ENTRY;
            return entry | (size || symbol == 0xf0 ? symbol / 16 + 1 : +END_OF_BLOCK_ADVANCE) << 9;
        }
        first_symbol += count;
        first_code = 2 * (first_code + count);
    }
    return max_length == CODE_BITS_MAX ? +INVALID_ENTRY : 0;
}

/* One thread block for each table of each task. */
extern "C" __global__ void __launch_bounds__(SYNC_THREADS)
    jpeg_build_tables(const jpeg_batch *batch)
{
    const jpeg_task &task = *batch->tasks[blockIdx.x / HUFFMAN_TABLE_COUNT];
    uint32_t table = blockIdx.x % HUFFMAN_TABLE_COUNT;
    if (table == 0 && threadIdx.x == 0)
        *task.result = {};
    for (uint32_t i = threadIdx.x; i < LOOKUP_ENTRIES; i += SYNC_THREADS) {
        bool is_short = i < FIRST_LONG_ENTRY;
        uint32_t prefix =
            is_short ? i << (16 - SHORT_CODE_BITS) : i - FIRST_LONG_ENTRY + LONG_CODE_PREFIX;
        task.lookup[table * LOOKUP_ENTRIES + i] = (uint16_t)search_code(
            task, table, prefix, is_short ? +SHORT_CODE_BITS : (uint32_t)CODE_BITS_MAX);
    }
}

/* A copy in shared memory of the tables from `first_table` on. */
template <uint32_t first_table> struct lookup_tables {
    uint4 vectors[(HUFFMAN_TABLE_COUNT - first_table) * LOOKUP_ENTRIES / 8];

    /* All threads call this, and a barrier must follow. */
    __device__ void load(const jpeg_task &task)
    {
        const uint4 *source = (const uint4 *)(task.lookup + first_table * LOOKUP_ENTRIES);
        for (uint32_t i = threadIdx.x; i < sizeof vectors / sizeof(uint4); i += blockDim.x)
            vectors[i] = __ldg(source + i);
    }

    __device__ uint32_t get_lookup_entry(uint32_t table, uint32_t window) const
    {
        int index = max((int)(window >> (32 - SHORT_CODE_BITS)),
                        (int)(window >> 16) - (int)(LONG_CODE_PREFIX - FIRST_LONG_ENTRY));
        return ((const uint16_t *)vectors + (table - first_table) * LOOKUP_ENTRIES)[index];
    }

    __device__ uint32_t find_entry(const jpeg_task &task, uint32_t table, uint32_t window) const
    {
        uint32_t entry = get_lookup_entry(table, window);
        return entry ? entry : search_code(task, table, window >> 16, CODE_BITS_MAX);
    }
};

static __device__ uint32_t get_advance(uint32_t entry)
{
    return entry >> 9;
}

/* The lower half of the values of a size stands for the negative numbers. */
static __device__ int32_t get_value(uint32_t entry, uint32_t window)
{
    int32_t mask = (1 << (entry >> 5 & 15)) - 1;
    int32_t value = (int32_t)(window >> (32 - (entry & 31))) & mask;
    return 2 * value <= mask ? value - mask : value;
}

struct bit_reader {
    const uint32_t *next_word;
    uint32_t high, low, prefetched, bit;

    __device__ bit_reader(const jpeg_task &task, uint32_t first_bit) : bit(first_bit)
    {
        const uint32_t *words = task.words + (bit - task.first_bit) / 32;
        high = __byte_perm(__ldg(words), 0, 0x0123);
        low = __byte_perm(__ldg(words + 1), 0, 0x0123);
        prefetched = __ldg(words + 2);
        next_word = words + 3;
    }

    /* The next 32 bits. */
    __device__ uint32_t get_window() const
    {
        return __funnelshift_l(low, high, bit);
    }

    __device__ void skip_symbol(uint32_t entry)
    {
        uint32_t previous = bit;
        bit += entry & 31;
        bool needs_word = (bit ^ previous) & 32;
        high = needs_word ? low : high;
        low = needs_word ? __byte_perm(prefetched, 0, 0x0123) : low;
        if (needs_word)
            prefetched = __ldg(next_word);
        next_word += needs_word;
    }
};

/* Decodes DC values and skips AC coefficients, from the start of a block at `bit`. Updates `bit`,
 * `mcu_block` and the predictors `dc`. Calls on_dc(ac_bit, dc) in each block, and stops after the
 * first one for which on_block_end(end_bit, is_valid) returns false. */
template <class OnDc, class OnBlockEnd>
static __device__ __forceinline__ void
scan_blocks(const jpeg_task &task, const lookup_tables<0> &tables, uint32_t &bit,
            uint32_t &mcu_block, int32_t (&dc)[SCAN_COMPONENTS_MAX], OnDc on_dc,
            OnBlockEnd on_block_end)
{
    const uint32_t blocks_per_mcu = task.blocks_per_mcu;
    const uint32_t last_luma_block = task.h_sampling * task.v_sampling - 1;
    const uint32_t dc_table_mask = task.dc_table_mask, ac_table_mask = task.ac_table_mask;
    bit_reader reader(task, bit);
    uint32_t index = 0, ac_table = 0;
    /* One loop with one exit. With a `break`, nvcc makes two nested loops of it, in which every
     * thread waits for the longest block of its warp. */
    for (bool is_running = true; is_running;) {
        if (index == 0) {
            uint32_t component = max(mcu_block, last_luma_block) - last_luma_block;
            uint32_t window = reader.get_window();
            uint32_t entry = tables.find_entry(task, dc_table_mask >> component & 1, window);
            reader.skip_symbol(entry);
            int32_t difference = get_value(entry, window);
#pragma unroll
            for (uint32_t c = 0; c < SCAN_COMPONENTS_MAX; c++)
                dc[c] += c == component ? difference : 0;
            on_dc(reader.bit, component == 0 ? dc[0] : component == 1 ? dc[1] : dc[2]);
            ac_table = FIRST_AC_TABLE + (ac_table_mask >> component & 1);
            index = 1 + get_advance(entry);
        }
        /* An entry of 0 consumes no bits and no coefficients, so these steps need no branch. */
        uint32_t entry = 0;
#pragma unroll
        for (uint32_t i = 0; i < SYMBOLS_PER_STEP; i++) {
            entry = tables.get_lookup_entry(ac_table, reader.get_window());
            entry = index < 64 ? entry : 0;
            reader.skip_symbol(entry);
            index += get_advance(entry);
        }
        if (entry == 0 && index < 64) {
            entry = search_code(task, ac_table, reader.get_window() >> 16, CODE_BITS_MAX);
            reader.skip_symbol(entry);
            index += get_advance(entry);
        }
        if (index >= 64) {
            mcu_block = mcu_block + 1 == blocks_per_mcu ? 0 : mcu_block + 1;
            is_running = on_block_end(reader.bit, index == 64 || index > END_OF_BLOCK_ADVANCE);
            index = 0;
        }
    }
    bit = reader.bit;
}
