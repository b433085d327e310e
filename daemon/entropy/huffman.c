#include "daemon/entropy/huffman.h"

enum { ZERO_RUN_SYMBOL = 0xf0, FIRST_SIZE_MAX = 7 /* the first value has a signed byte */ };

static uint32_t step_of(unsigned code_bits, unsigned symbol)
{
    unsigned size = symbol & 15;
    unsigned advance = size || symbol == ZERO_RUN_SYMBOL ? (symbol >> 4) + 1 : ADVANCE_END;
    return (code_bits + size) | advance << 8 | size << 20;
}

static void fill(uint32_t *steps, unsigned count, uint32_t step)
{
    for (unsigned i = 0; i < count; i++)
        steps[i] = step;
}

/* Fills the entries that start with `first`'s code and then have `spare` bits. */
static void fill_pairs(const struct huffman *huffman, uint32_t first, unsigned spare,
                       uint32_t *steps)
{
    unsigned size = step_last_size(first);
    if (step_advance(first) == ADVANCE_END || size >= spare || size > FIRST_SIZE_MAX) {
        fill(steps, 1U << spare, first);
        return;
    }
    unsigned left = spare - size;
    uint32_t base = (first & 0xffff) | (step_advance(first) - 1) << 16;
    for (unsigned value = 0; value < 1U << size; value++, steps += 1U << left) {
        uint64_t window = (uint64_t)value << (64 - step_bits(first));
        uint32_t head = base | (uint32_t)step_last_value(first, window) << 24;
        for (unsigned i = 0; i < 1U << left; i++) {
            uint32_t second = huffman->singles[i << SINGLE_BITS >> left];
            bool fits = step_bits(second) - step_last_size(second) - 1 < left;
            steps[i] = fits ? head + second : first;
        }
    }
}

static void fill_table(struct huffman *huffman, uint32_t *steps, unsigned bits)
{
    const uint8_t *symbol = huffman->spec.symbols;
    unsigned at = 0;
    for (unsigned length = 1; length <= bits; length++) {
        for (unsigned i = 0; i < huffman->spec.counts[length]; i++, at += 1U << (bits - length)) {
            uint32_t step = step_of(length, *symbol++);
            if (steps == huffman->pairs)
                fill_pairs(huffman, step, bits - length, steps + at);
            else
                fill(steps + at, 1U << (bits - length), step);
        }
    }
    fill(steps + at, (1U << bits) - at, ADVANCE_UNKNOWN << 8);
}

bool huffman_validate(struct huffman *huffman, bool ac)
{
    uint32_t code = 0, count = 0;
    for (unsigned length = 1; length <= CODE_BITS_MAX; length++, code *= 2) {
        huffman->offsets[length] = (int32_t)(count - code);
        code += huffman->spec.counts[length];
        count += huffman->spec.counts[length];
        if (code >= 1U << length || count > sizeof huffman->spec.symbols)
            return false; /* all ones is no code, as it pads the last byte */
        huffman->ends[length] = code << (CODE_BITS_MAX - length);
    }
    for (uint32_t i = 0; !ac && i < count; i++)
        if (huffman->spec.symbols[i] > 15)
            return false;
    return true;
}

void huffman_build_tables(struct huffman *huffman, bool ac)
{
    fill_table(huffman, huffman->singles, SINGLE_BITS);
    if (ac)
        fill_table(huffman, huffman->pairs, PAIR_BITS);
}

uint32_t huffman_search(const struct huffman *huffman, uint64_t window)
{
    uint32_t prefix = (uint32_t)(window >> (64 - CODE_BITS_MAX));
    for (unsigned length = SINGLE_BITS + 1; length <= CODE_BITS_MAX; length++) {
        int32_t code = (int32_t)(prefix >> (CODE_BITS_MAX - length));
        if (prefix < huffman->ends[length])
            return step_of(length, huffman->spec.symbols[code + huffman->offsets[length]]);
    }
    return 0;
}
