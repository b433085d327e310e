/* What the JPEG codec offers besides decoding. */
#pragma once

#include "daemon/decode/picture.h"
#include "daemon/entropy/scan.h"

/* Reading a smaller file's scan does not repay building the tables. */
enum { JPEG_SCAN_WORTH_BYTES = 2048 };

/* Returns the picture's scan, laid out, in `scratch`, whose last `spare_bytes` are left to the
 * caller. NULL if the picture is no baseline JPEG. */
struct scan *jpeg_read_scan_header(const struct picture *picture, size_t spare_bytes,
                                   struct buffer *scratch);

/* The same, with its tables built and all its data loaded. */
const struct scan *jpeg_scan_open(const struct picture *picture, size_t spare_bytes,
                                  struct buffer *scratch);

/* The codec's `decode`, by libjpeg alone. */
br_status jpeg_decode_plainly(const struct picture *picture, struct rect stored,
                              struct buffer *scratch, struct pixels *pixels);
