/* Every way to a crop's pixels must give what libjpeg alone makes of the whole file. */
#include "daemon/cache/seek_index.h"
#include "daemon/decode/jpeg.h"
#include "tests/support/files.h"

#include <criterion/criterion.h>
#include <glob.h>
#include <stdlib.h>

static struct picture_scratch scratch, upright_scratch;
static struct buffer file, whole_memory;

static void free_all(void)
{
    struct buffer *all[] = {
        &scratch.stored, &scratch.upright, &upright_scratch.stored, &upright_scratch.upright,
        &file,           &whole_memory};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        buffer_finish(all[i]);
}

TestSuite(jpeg, .fini = free_all);

/* Frees the bytes. */
static br_status picture_take(uint8_t *bytes, size_t size, struct picture *picture)
{
    memcpy(buffer_reset(&file, size), bytes, size);
    free(bytes);
    return picture_probe(file.data, size, true, picture);
}

static struct picture picture_make(struct jpeg_style style)
{
    size_t size = 0;
    uint8_t *bytes = jpeg_make(style, &size);
    struct picture picture;
    cr_assert_eq(picture_take(bytes, size, &picture), BR_OK);
    return picture;
}

static struct pixels decode_whole(const struct picture *picture)
{
    struct pixels whole;
    struct rect all = {0, 0, picture->width, picture->height};
    cr_assert_eq(jpeg_decode_plainly(picture, all, &whole_memory, &whole), BR_OK);
    return whole;
}

static void expect_crop(const struct picture *picture, const struct pixels *whole, struct rect crop,
                        const char *name)
{
    struct pixels got;
    bool same = picture_decode(picture, crop, &scratch, &got) == BR_OK;
    for (size_t y = 0; same && y < (size_t)crop.height; y++)
        same = !memcmp(got.data + y * got.stride,
                       whole->data + (crop.y + y) * whole->stride + 3 * (size_t)crop.x,
                       3 * (size_t)crop.width);
    if (!same)
        cr_assert_fail("%s: %dx%d at %d,%d", name, crop.width, crop.height, crop.x, crop.y);
}

/* Tries crops without an index and with one. Returns whether the picture got an index. */
static bool check_crops(struct picture picture, int count, const char *name)
{
    picture.orientation = 1;
    struct pixels whole = decode_whole(&picture);
    struct seek_index *index = seek_index_build(&picture, &scratch.stored);
    cr_assert(!index || seek_index_bytes(index) <= seek_index_get_max_bytes(&picture));
    struct picture indexed = picture;
    indexed.jpeg.index = index;
    unsigned seed = (unsigned)picture.size;
    for (int i = 0; i < count; i++) {
        struct rect crop = draw_crop(&seed, picture.width, picture.height);
        expect_crop(&picture, &whole, crop, name);
        expect_crop(&indexed, &whole, crop, name);
    }
    bool has_index = index;
    free(index);
    return has_index;
}

Test(jpeg, crops_match_for_every_sampling_restart_interval_and_edge)
{
    static const int samplings[][2] = {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1},
                                       {1, 4}, {4, 2}, {2, 4}, {3, 1}, {3, 2}};
    static const int intervals[] = {0, 1, 3, 11, 1000};
    static const int sizes[][2] = {{128, 96}, {131, 97}, {161, 66}, {3, 1400}, {1500, 2}};
    for (size_t s = 0; s <= COUNT_OF(samplings); s++) {
        for (size_t i = 0; i < COUNT_OF(intervals) * COUNT_OF(sizes); i++) {
            const int *size = sizes[i % COUNT_OF(sizes)];
            struct jpeg_style style = {size[0],
                                       size[1],
                                       (unsigned)(i + s),
                                       samplings[s % COUNT_OF(samplings)][0],
                                       samplings[s % COUNT_OF(samplings)][1],
                                       intervals[i / COUNT_OF(sizes)],
                                       .grey = s == COUNT_OF(samplings)};
            char *name = text("sampling %zu, case %zu", s, i);
            struct picture picture = picture_make(style);
            cr_assert_eq(check_crops(picture, 16, name), picture.size >= JPEG_SCAN_WORTH_BYTES,
                         "%s", name);
        }
    }
}

Test(jpeg, crops_match_in_a_large_image)
{
    for (int interval = 0; interval < 100; interval += 57) {
        struct jpeg_style style = {1203, 811, .restart_interval = interval};
        cr_assert(check_crops(picture_make(style), 12, "large"));
    }
}

Test(jpeg, progressive_and_tiny_files_get_no_index_and_still_match)
{
    struct jpeg_style progressive = {131, 97, .progressive = true}, tiny = {9, 7, .seed = 1};
    cr_assert_not(check_crops(picture_make(progressive), 40, "progressive"));
    struct picture picture = picture_make(tiny);
    check_crops(picture, 40, "tiny");
    cr_assert_null(seek_index_build(&picture, &scratch.stored));
}

Test(jpeg, crops_match_when_a_progressive_file_has_only_its_first_scans)
{
    struct picture picture = picture_make((struct jpeg_style){131, 97, .progressive = true});
    uint8_t *end = file.data;
    for (int scan = 0; scan < 3; scan++)
        end = memmem(end + 2, file.size - (size_t)(end + 2 - file.data), "\xff\xda", 2);
    end[1] = 0xd9;
    picture.size = (size_t)(end + 2 - file.data);
    check_crops(picture, 100, "coarse");
}

Test(jpeg, crops_match_in_real_files)
{
    glob_t found;
    glob(text("%s/*/*", data_path("photos")), 0, NULL, &found);
    glob(text("%s/*/*.jpg", data_path("formats")), GLOB_APPEND, NULL, &found);
    size_t indexed_count = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        size_t size = 0;
        uint8_t *bytes = file_read(found.gl_pathv[i], &size);
        struct picture picture;
        if (picture_take(bytes, size, &picture) == BR_OK)
            indexed_count += check_crops(picture, 3, found.gl_pathv[i]);
    }
    cr_assert_gt(indexed_count, found.gl_pathc * 3 / 4);
    globfree(&found);
}

Test(jpeg, a_cut_file_fails_exactly_when_the_crop_reaches_the_cut)
{
    for (int i = 0; i < 4; i++) {
        struct picture picture =
            picture_make((struct jpeg_style){400, 400, .restart_interval = i / 2 * 5});
        struct pixels whole = decode_whole(&picture), got;
        picture.size /= 2;
        if (i % 2)
            memcpy(file.data + picture.size - 2, "\xff\xd9", 2);
        struct rect top = {30, 0, 300, 150};
        expect_crop(&picture, &whole, top, "above the cut");
        cr_assert_eq(picture_decode(&picture, (struct rect){0, 150, 9, 100}, &scratch, &got),
                     BR_BAD_SAMPLE);
        cr_assert_null(seek_index_build(&picture, &scratch.stored));
    }
}

static uint8_t *restart_marker(int number)
{
    uint8_t *at = memmem(file.data, file.size, "\xff\xda", 2);
    for (int i = 0; i <= number; i++)
        at = memmem(at, file.size - (size_t)(at - file.data), (uint8_t[]){0xff, 0xd0 + i % 8}, 2);
    return at;
}

Test(jpeg, a_crop_may_start_at_a_restart_marker_unless_segments_are_missing)
{
    struct rect below = {30, 200, 300, 40};
    for (int lost_markers = 0; lost_markers <= 8; lost_markers += 8) {
        struct picture picture = picture_make((struct jpeg_style){400, 400, .restart_interval = 5});
        struct pixels whole = decode_whole(&picture), got;
        uint8_t *from = restart_marker(2) + 12, *to = restart_marker(3 + lost_markers);
        memmove(from, to, file.size - (size_t)(to - file.data));
        picture.size -= (size_t)(to - from);
        cr_assert_null(seek_index_build(&picture, &scratch.stored));
        if (lost_markers)
            cr_assert_eq(picture_decode(&picture, below, &scratch, &got), BR_BAD_SAMPLE);
        else
            expect_crop(&picture, &whole, below, "below the damage");
    }
}

Test(jpeg, a_missing_end_marker_is_harmless)
{
    struct picture picture = picture_make((struct jpeg_style){200, 120, .seed = 1});
    picture.size -= 2;
    cr_assert(check_crops(picture, 20, "no end"));
}

Test(jpeg, each_orientation_puts_the_stored_corners_where_exif_says)
{
    /* For the upright top left and top right: bit 0 is the stored right, and bit 1 the bottom. */
    static const int corners[9][2] = {{0},    {0, 1}, {1, 0}, {3, 2}, {2, 3},
                                      {0, 2}, {2, 0}, {3, 1}, {1, 3}};
    for (int orientation = 1; orientation <= 8; orientation++) {
        struct picture picture =
            picture_make((struct jpeg_style){150, 83, .orientation = orientation});
        cr_assert_eq(picture.orientation, orientation);
        struct pixels stored = decode_whole(&picture), upright;
        struct rect all = picture_upright(&picture), crop = {5, 9, 61, 47};
        cr_assert_eq(all.width, orientation < 5 ? 150 : 83);
        cr_assert_eq(picture_decode(&picture, all, &upright_scratch, &upright), BR_OK);
        for (int side = 0; side < 2; side++) {
            int corner = corners[orientation][side];
            cr_assert_arr_eq(upright.data + 3 * side * (all.width - 1),
                             stored.data + corner / 2 * 82 * stored.stride + corner % 2 * 149 * 3,
                             3);
        }
        expect_crop(&picture, &upright, crop, "turned");
    }
}
