/* Writes the header of a JPEG that holds some of a scan's MCUs. */
#include "daemon/entropy/scan.h"

static uint8_t *put_16(uint8_t *out, unsigned value)
{
    *out++ = (uint8_t)(value >> 8);
    *out++ = (uint8_t)value;
    return out;
}

static uint8_t *put_marker(uint8_t *out, unsigned marker, unsigned content_bytes)
{
    return put_16(put_16(out, 0xff00 | marker), content_bytes + 2);
}

static uint8_t *put_huffman(uint8_t *out, unsigned name, const struct huffman_spec *spec)
{
    unsigned count = 0;
    for (unsigned length = 1; length <= CODE_BITS_MAX; length++)
        count += spec->counts[length];
    if (!count)
        return out;
    out = put_marker(out, 0xc4, 1 + CODE_BITS_MAX + count);
    *out++ = (uint8_t)name;
    return mempcpy(mempcpy(out, spec->counts + 1, CODE_BITS_MAX), spec->symbols, count);
}

/* Components numbered 1, 2 and 3 are Y, Cb and Cr. */
uint8_t *scan_put_header(const struct scan *scan, struct rect part, uint8_t *out)
{
    unsigned count = scan->component_count;
    out = put_marker(put_16(out, 0xffd8), 0xdb, 65 * count);
    for (unsigned c = 0; c < count; c++) {
        *out++ = (uint8_t)c;
        for (int k = 0; k < 64; k++)
            *out++ = scan->components[c].quantisers[scan_zigzag[k]];
    }
    out = put_marker(out, 0xc0, 6 + 3 * count);
    *out++ = 8;
    out = put_16(put_16(out, (unsigned)part.height), (unsigned)part.width);
    *out++ = (uint8_t)count;
    for (unsigned c = 0; c < count; c++) {
        *out++ = (uint8_t)(c + 1);
        *out++ = (uint8_t)(scan->components[c].across << 4 | scan->components[c].down);
        *out++ = (uint8_t)c;
    }
    for (unsigned i = 0; i < SCAN_TABLES; i++)
        out = put_huffman(put_huffman(out, i, &scan->dc[i].spec), 16 + i, &scan->ac[i].spec);
    out = put_marker(out, 0xda, 4 + 2 * count);
    *out++ = (uint8_t)count;
    for (unsigned c = 0; c < count; c++) {
        *out++ = (uint8_t)(c + 1);
        *out++ = (uint8_t)(scan->components[c].dc_table << 4 | scan->components[c].ac_table);
    }
    return mempcpy(out, "\x00\x3f\x00", 3);
}
