/* JPEG through libjpeg-turbo, which decodes only the rows and columns that are asked for. It would
 * still spend most of its time on the entropy-coded data around them, so for a baseline file it is
 * shown an image of just the MCUs that are needed, and daemon/entropy supplies their coefficients.
 */
#include "daemon/decode/jpeg.h"
#include "daemon/decode/codec.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h> /* its codes depend on what jpeglib.h has defined */
#include <jpegint.h>

enum {
    CHROMA_MARGIN = 2, /* pixels at a cut edge that upsampling gets wrong */
    LEAST_COLUMNS = 8, /* with fewer, libjpeg changes to a coarser upsampler */
    SCANS_MAX = 500,   /* each scan costs a pass over the image */
    ROWS_AT_ONCE = 16,
};

/* Made anew for each image: libjpeg would lend one file's tables to a next file that lacks them. */
struct reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    bool ran_out;

    /* For a reader that takes its coefficients from a scan. */
    const struct scan *scan;
    const struct seek_index *index;
    struct rect cover;
    struct scan_cursor cursor;
    uint32_t mcus_read;
};

static void on_error(j_common_ptr jpeg)
{
    char text[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, text);
    status_format("cannot decode the JPEG: %s", text);
    longjmp(((struct reader *)jpeg)->escape, 1);
}

/* libjpeg only warns of damage and paints it grey. A missing end marker alone is harmless. */
static void on_message(j_common_ptr jpeg, int level)
{
    int code = level < 0 ? jpeg->err->msg_code : 0;
    if (code == JWRN_JPEG_EOF)
        ((struct reader *)jpeg)->ran_out = true;
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_ARITH_BAD_CODE ||
        code == JWRN_MUST_RESYNC)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg)
{
    struct reader *reader = (struct reader *)jpeg;
    if (reader->jpeg.input_scan_number > SCANS_MAX) {
        status_format("the JPEG has more than %d scans", SCANS_MAX);
        longjmp(reader->escape, 1);
    }
}

static void reader_start(struct reader *reader, const uint8_t *bytes, size_t size)
{
    reader->jpeg.err = jpeg_std_error(&reader->errors);
    reader->errors.error_exit = on_error;
    reader->errors.emit_message = on_message;
    jpeg_create_decompress(&reader->jpeg);
    reader->progress.progress_monitor = on_progress;
    reader->jpeg.progress = &reader->progress;
    jpeg_mem_src(&reader->jpeg, bytes, size);
}

static br_status reader_finish(struct reader *reader, br_status status)
{
    jpeg_destroy_decompress(&reader->jpeg);
    return status && reader->errors.msg_code == JERR_OUT_OF_MEMORY ? BR_LIMIT : status;
}

static bool recognise(const uint8_t *bytes, size_t size)
{
    return size >= 3 && memcmp(bytes, "\xff\xd8\xff", 3) == 0;
}

static br_status read_header(struct reader *reader, struct picture *picture, bool exif)
{
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    if (setjmp(reader->escape))
        return BR_BAD_SAMPLE;
    reader_start(reader, picture->bytes, picture->size);
    if (exif)
        jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    picture->width = (int32_t)jpeg->image_width;
    picture->height = (int32_t)jpeg->image_height;
    picture->channels = jpeg->num_components;
    picture->jpeg.plain =
        jpeg->data_precision == 8 && !jpeg->arith_code &&
        (jpeg->jpeg_color_space == JCS_YCbCr || jpeg->jpeg_color_space == JCS_GRAYSCALE);
    picture->jpeg.single_scan = !jpeg_has_multiple_scans(jpeg);
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next) {
        if (marker->data_length > 6 && memcmp(marker->data, "Exif\0", 6) == 0) {
            picture->orientation = exif_orientation(marker->data, marker->data_length);
            break;
        }
    }
    return BR_OK;
}

static br_status probe(struct picture *picture, bool exif)
{
    struct reader reader = {0};
    return reader_finish(&reader, read_header(&reader, picture, exif));
}

static bool copy_code(struct huffman *huffman, const JHUFF_TBL *table)
{
    if (!table)
        return false;
    memcpy(huffman->spec.counts, table->bits, sizeof huffman->spec.counts);
    memcpy(huffman->spec.symbols, table->huffval, sizeof huffman->spec.symbols);
    return true;
}

static bool copy_component(struct scan *scan, const struct jpeg_decompress_struct *jpeg, int c)
{
    const jpeg_component_info *from = &jpeg->comp_info[c];
    int dc = from->dc_tbl_no, ac = from->ac_tbl_no;
    if (jpeg->cur_comp_info[c] != from || dc >= SCAN_TABLES || ac >= SCAN_TABLES ||
        from->quant_tbl_no >= NUM_QUANT_TBLS || !jpeg->quant_tbl_ptrs[from->quant_tbl_no])
        return false;
    struct scan_component *component = &scan->components[c];
    *component = (struct scan_component){
        (uint8_t)from->h_samp_factor, (uint8_t)from->v_samp_factor, (uint8_t)dc, (uint8_t)ac, {0}};
    unsigned all = 0;
    for (int k = 0; k < DCTSIZE2; k++) {
        unsigned quantiser = jpeg->quant_tbl_ptrs[from->quant_tbl_no]->quantval[k];
        component->quantisers[k] = (uint8_t)quantiser;
        all |= quantiser;
    }
    return all <= UINT8_MAX && copy_code(&scan->dc[dc], jpeg->dc_huff_tbl_ptrs[dc]) &&
           copy_code(&scan->ac[ac], jpeg->ac_huff_tbl_ptrs[ac]);
}

static struct scan *read_scan(struct reader *reader, const struct picture *picture,
                              size_t spare_bytes, struct buffer *scratch)
{
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    if (setjmp(reader->escape))
        return NULL;
    reader_start(reader, picture->bytes, picture->size);
    jpeg_read_header(jpeg, TRUE);
    size_t size = jpeg->src->bytes_in_buffer;
    if (reader->ran_out || size > SCAN_MAX_BYTES)
        return NULL;
    struct scan *scan = buffer_reset(
        scratch, sizeof *scan + scan_memory_bytes(size, jpeg->restart_interval) + spare_bytes);
    if (!scan)
        return NULL;
    scan->width = picture->width;
    scan->height = picture->height;
    scan->component_count = (uint32_t)jpeg->num_components;
    scan->restart_interval = jpeg->restart_interval;
    for (int i = 0; i < SCAN_TABLES; i++)
        scan->dc[i].spec = scan->ac[i].spec = (struct huffman_spec){0};
    for (int c = 0; c < jpeg->num_components; c++)
        if (!copy_component(scan, jpeg, c))
            return NULL;
    scan->input = jpeg->src->next_input_byte;
    scan->input_size = size;
    return scan_lay_out(scan) ? scan : NULL;
}

struct scan *jpeg_read_scan_header(const struct picture *picture, size_t spare_bytes,
                                   struct buffer *scratch)
{
    if (!picture->jpeg.plain || !picture->jpeg.single_scan)
        return NULL;
    struct reader reader = {0};
    struct scan *scan = read_scan(&reader, picture, spare_bytes, scratch);
    reader_finish(&reader, BR_OK);
    return scan;
}

const struct scan *jpeg_scan_open(const struct picture *picture, size_t spare_bytes,
                                  struct buffer *scratch)
{
    struct scan *scan = jpeg_read_scan_header(picture, spare_bytes, scratch);
    if (scan) {
        scan_build_tables(scan);
        scan_load(scan, SIZE_MAX);
    }
    return scan;
}

static boolean supply_mcu(j_decompress_ptr jpeg, JBLOCKROW *blocks)
{
    struct reader *reader = (struct reader *)jpeg;
    const struct scan *scan = reader->scan;
    uint32_t count = reader->mcus_read++, width = (uint32_t)reader->cover.width;
    uint32_t mcu =
        (reader->cover.y + count / width) * scan->columns + reader->cover.x + count % width;
    if ((mcu != reader->cursor.mcu && !scan_seek(scan, reader->index, &reader->cursor, mcu)) ||
        !scan_decode(scan, &reader->cursor, blocks))
        longjmp(reader->escape, 1);
    return TRUE;
}

static bool lacks_coefficients(const struct jpeg_decompress_struct *jpeg)
{
    bool missing = false;
    for (int c = 0; c < jpeg->num_components; c++) {
        missing |= !jpeg->comp_info[c].quant_table;
        for (int k = 0; jpeg->coef_bits && k < DCTSIZE2; k++)
            missing |= jpeg->coef_bits[c][k] != 0;
    }
    return missing;
}

/* A file that ends between two scans, or inside arithmetic coding, draws no other warning. */
static bool is_cut_short(const struct reader *reader)
{
    return reader->ran_out && (reader->jpeg.arith_code || lacks_coefficients(&reader->jpeg));
}

/* In place. The inks are stored inverted, as Adobe writes them. */
static void cmyk_to_rgb(uint8_t *row, size_t width)
{
    for (size_t x = 0; x < width; x++) {
        unsigned white = row[4 * x + 3];
        for (size_t channel = 0; channel < 3; channel++)
            row[3 * x + channel] = (uint8_t)((row[4 * x + channel] * white + 127) / 255);
    }
}

static void read_rows(struct jpeg_decompress_struct *jpeg, uint8_t *out, size_t stride,
                      size_t count)
{
    for (size_t done = 0; done < count;) {
        JSAMPROW rows[ROWS_AT_ONCE];
        size_t wanted = MIN(count - done, ROWS_AT_ONCE);
        for (size_t i = 0; i < wanted; i++)
            rows[i] = out + (done + i) * stride;
        size_t got = jpeg_read_scanlines(jpeg, rows, (JDIMENSION)wanted);
        for (size_t i = 0; jpeg->out_color_space == JCS_CMYK && i < got; i++)
            cmyk_to_rgb(out + (done + i) * stride, jpeg->output_width);
        done += got;
    }
}

static br_status read_rect(struct jpeg_decompress_struct *jpeg, struct rect stored,
                           struct buffer *scratch, struct pixels *pixels)
{
    int32_t right = MAX(stored.x + stored.width + CHROMA_MARGIN, stored.x + LEAST_COLUMNS);
    right = MIN(right, (int32_t)jpeg->output_width);
    JDIMENSION left = (JDIMENSION)MAX(MIN(stored.x - CHROMA_MARGIN, right - LEAST_COLUMNS), 0);
    JDIMENSION width = (JDIMENSION)right - left;
    /* libjpeg guesses at missing coefficients from the blocks around, but not across a cut. */
    if (lacks_coefficients(jpeg)) {
        left = 0;
        width = jpeg->output_width;
    }
    jpeg_crop_scanline(jpeg, &left, &width);

    size_t stride = (size_t)width * jpeg->output_components;
    uint8_t *out = buffer_reset(scratch, stride * stored.height);
    if (!out)
        return BR_LIMIT;
    jpeg_skip_scanlines(jpeg, (JDIMENSION)stored.y);
    read_rows(jpeg, out, stride, (size_t)stored.height);
    *pixels =
        (struct pixels){out + 3 * ((size_t)stored.x - left), stride, stored.width, stored.height};
    return BR_OK;
}

static void start_pixels(struct reader *reader, const uint8_t *bytes, size_t size)
{
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    reader_start(reader, bytes, size);
    jpeg_read_header(jpeg, TRUE);
    jpeg->out_color_space = jpeg->num_components == 4 ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
}

static br_status read_picture(struct reader *reader, const struct picture *picture,
                              const struct rect *stored, struct buffer *scratch,
                              struct pixels *pixels)
{
    if (setjmp(reader->escape))
        return BR_BAD_SAMPLE;
    start_pixels(reader, picture->bytes, picture->size);
    br_status status = read_rect(&reader->jpeg, *stored, scratch, pixels);
    if (!status && is_cut_short(reader))
        return fail(BR_BAD_SAMPLE, "cannot decode the JPEG: the file is cut short");
    return status;
}

br_status jpeg_decode_plainly(const struct picture *picture, struct rect stored,
                              struct buffer *scratch, struct pixels *pixels)
{
    struct reader reader = {0};
    return reader_finish(&reader, read_picture(&reader, picture, &stored, scratch, pixels));
}

/* Makes the first `rows` rows of `part`, the pixels of the reader's cover. */
static br_status read_cover(struct reader *reader, const struct rect *part, int32_t rows,
                            uint8_t *out)
{
    uint8_t header[SCAN_HEADER_MAX_BYTES];
    if (setjmp(reader->escape))
        return BR_BAD_SAMPLE;
    start_pixels(reader, header, (size_t)(scan_put_header(reader->scan, *part, header) - header));
    reader->jpeg.entropy->decode_mcu = supply_mcu;
    read_rows(&reader->jpeg, out, 3 * (size_t)part->width, (size_t)rows);
    return BR_OK;
}

static bool decode_from_scan(const struct picture *picture, struct rect stored,
                             struct buffer *scratch, struct pixels *pixels)
{
    size_t bytes =
        3 * ((size_t)stored.width + 2 * SCAN_COVER_MARGIN) * (stored.height + SCAN_COVER_MARGIN);
    struct reader reader = {.scan = jpeg_scan_open(picture, bytes, scratch),
                            .index = picture->jpeg.index};
    if (!reader.scan)
        return false;
    reader.cover = scan_cover(reader.scan, stored);
    struct rect part = scan_pixels(reader.scan, reader.cover);
    size_t stride = 3 * (size_t)part.width, x = stored.x - part.x, y = stored.y - part.y;
    uint8_t *out = scratch->data + scratch->size - bytes;
    *pixels = (struct pixels){out + y * stride + 3 * x, stride, stored.width, stored.height};
    return !reader_finish(&reader, read_cover(&reader, &part, (int32_t)y + stored.height, out));
}

/* Whether damage matters, and what to call it, is libjpeg's decision. */
static br_status decode(const struct picture *picture, struct rect stored, struct buffer *scratch,
                        struct pixels *pixels)
{
    return picture->size >= JPEG_SCAN_WORTH_BYTES &&
                   decode_from_scan(picture, stored, scratch, pixels)
               ? BR_OK
               : jpeg_decode_plainly(picture, stored, scratch, pixels);
}

const struct codec jpeg_codec = {recognise, probe, decode};
