#include "tests/support/files.h"

#include "daemon/transform/geometry.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <libgen.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <jpeglib.h>

char *text(const char *format, ...)
{
    static struct kept {
        struct kept *next;
        char *text;
    } * all;
    struct kept *kept = malloc(sizeof *kept);
    va_list arguments;
    va_start(arguments, format);
    if (!kept || vasprintf(&kept->text, format, arguments) < 0)
        abort();
    va_end(arguments);
    kept->next = all;
    all = kept;
    return kept->text;
}

long test_scale(const char *variable, long usual)
{
    const char *value = getenv(variable);
    return value ? strtol(value, NULL, 10) : usual;
}

static char scratch[] = "/tmp/batchring-test-XXXXXX";
static pid_t scratch_owner;

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about, (void)kind, (void)walk;
    remove(path);
    return 0;
}

void scratch_remove(void)
{
    if (getpid() == scratch_owner)
        nftw(scratch, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_dir(void)
{
    if (!scratch_owner) {
        cr_assert_not_null(mkdtemp(scratch));
        scratch_owner = getpid();
        atexit(scratch_remove);
    }
    return scratch;
}

char *built_path(const char *relative)
{
    char program[PATH_MAX];
    cr_assert_not_null(realpath("/proc/self/exe", program));
    return text("%s/%s", dirname(dirname(program)), relative);
}

char *data_path(const char *relative)
{
    const char *root = getenv("BATCHRING_TEST_DATA");
    char *path = text("%s/%s", root ? root : "", relative);
    if (!root || access(path, R_OK) != 0)
        cr_skip_test("BATCHRING_TEST_DATA names no folder with %s", relative);
    return path;
}

void file_write(const char *path, const void *bytes, size_t size)
{
    char *folder = text("%s", path);
    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(folder, 0755);
    }
    FILE *file = fopen(path, "wb");
    cr_assert_not_null(file, "cannot write %s", path);
    cr_assert_eq(fwrite(bytes, 1, size, file), size);
    cr_assert_eq(fclose(file), 0);
}

void *file_read(const char *path, size_t *size)
{
    char *bytes = NULL, block[65536];
    size_t length = 0;
    FILE *file = fopen(path, "rb"), *memory = open_memstream(&bytes, &length);
    cr_assert(file && memory, "cannot read %s", path);
    for (size_t got = 0; (got = fread(block, 1, sizeof block, file)) > 0;)
        fwrite(block, 1, got, memory);
    fclose(file);
    fclose(memory);
    if (size)
        *size = length;
    return bytes;
}

static int32_t draw_edge(unsigned *seed, int32_t extent)
{
    int32_t inside = rand_r(seed) % extent, edges[] = {0, extent, inside / 8 * 8, inside};
    int32_t edge = edges[rand_r(seed) % 4];
    edge += rand_r(seed) % 5 - 2;
    return MIN(MAX(edge, 0), extent - 1);
}

struct rect draw_crop(unsigned *seed, int32_t width, int32_t height)
{
    int32_t x[] = {draw_edge(seed, width), draw_edge(seed, width)};
    int32_t y[] = {draw_edge(seed, height), draw_edge(seed, height)};
    return (struct rect){MIN(x[0], x[1]), MIN(y[0], y[1]), abs(x[0] - x[1]) + 1,
                         abs(y[0] - y[1]) + 1};
}

static void paint_row(uint8_t *row, int y, int channels, struct jpeg_style style, unsigned *noise)
{
    for (int x = 0; x < style.width; x++) {
        for (int c = 0; c < channels; c++) {
            float phase = (float)(style.seed % 1000) * (0.7F + (float)c);
            float wave = sinf((float)x / (9.0F + (float)c * 4) + phase) *
                         cosf((float)y / (7.0F + (float)(style.seed % 11)) - phase);
            int offset = rand_r(noise) % (style.noise_amplitude ? style.noise_amplitude : 24);
            *row++ = style.is_blank ? 255 : (uint8_t)fminf(116 + 100 * wave + (float)offset, 255);
        }
    }
}

uint8_t *jpeg_make(struct jpeg_style style, size_t *size)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    uint8_t *bytes = NULL;
    unsigned long length = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &length);
    jpeg.image_width = style.width;
    jpeg.image_height = style.height;
    jpeg.input_components = style.grey ? 1 : 3;
    jpeg.in_color_space = style.grey ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, style.quality ? style.quality : 90, TRUE);
    jpeg.optimize_coding = style.has_optimized_tables;
    if (style.h_sampling)
        jpeg.comp_info[0].h_samp_factor = style.h_sampling;
    if (style.v_sampling)
        jpeg.comp_info[0].v_samp_factor = style.v_sampling;
    jpeg.restart_interval = style.restart_interval;
    if (style.progressive)
        jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    if (style.orientation) {
        uint8_t exif[] = "Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0?\0\0\0\0\0\0";
        exif[24] = (uint8_t)style.orientation;
        jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif, sizeof exif);
    }
    uint8_t *row = malloc(3 * (size_t)style.width);
    unsigned noise = style.seed;
    for (int y = 0; y < style.height; y++) {
        paint_row(row, y, jpeg.input_components, style, &noise);
        jpeg_write_scanlines(&jpeg, &row, 1);
    }
    free(row);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    *size = length;
    return bytes;
}

void jpeg_write(const char *path, struct jpeg_style style)
{
    size_t size = 0;
    uint8_t *bytes = jpeg_make(style, &size);
    file_write(path, bytes, size);
    free(bytes);
}

void files_settle(void)
{
    clock_sleep_ms(60);
}

char *dataset_make(const char *name, int count, int classes)
{
    char *root = text("%s/%s", scratch_dir(), name);
    for (int i = 0; i < count; i++)
        jpeg_write(text("%s/class%02d/%05d.jpg", root, i * classes / count, i),
                   (struct jpeg_style){.width = 40 + i * 37 % 61,
                                       .height = 36 + i * 53 % 47,
                                       .seed = (unsigned)i,
                                       .h_sampling = 1 + (i % 3 != 0),
                                       .v_sampling = 1 + (i % 3 == 1),
                                       .grey = i % 13 == 5,
                                       .progressive = i % 7 == 3});
    files_settle();
    return root;
}
