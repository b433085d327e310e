/* Which options there are, and how they bear on each other. docs/options.md describes them. */
#include "common/options.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#define ROW(field, scope, type) #field, SCOPE_##scope, type, offsetof(struct options, field)
#define TEXT(field, scope) ROW(field, scope, OPTION_TEXT), .initial = NULL
#define CHOICE(field, scope, first, list) ROW(field, scope, OPTION_CHOICE), first, .choices = (list)
#define BOOLEAN(field, scope, first) CHOICE(field, scope, first, "false|true")
#define NUMBERS(field, scope, type, first, n, low, high)                                           \
    ROW(field, scope, type), first, n, .least = (low), .most = (high)
#define WHOLE(field, scope, first, low, high)                                                      \
    NUMBERS(field, scope, OPTION_WHOLE, first, 1, low, high)
#define REALS(field, first, n, low, high) NUMBERS(field, RECIPE, OPTION_REAL, first, n, low, high)

const struct option_row option_table[] = {
    {CHOICE(mode, RECIPE, NULL, "train|eval")},
    {WHOLE(batch_size, RECIPE, "64", 1, 65536)},
    {BOOLEAN(shuffle, RECIPE, NULL)},
    {WHOLE(seed, RECIPE, "0", 0, 0x1p64)},
    {WHOLE(rank, RECIPE, "0", 0, 1048575)},
    {WHOLE(world_size, RECIPE, "1", 1, 1048576)},
    {CHOICE(last_batch, RECIPE, "partial", "partial|drop|pad")},
    {CHOICE(on_error, RECIPE, NULL, "replace|fail|blank|report")},
    {WHOLE(epoch, START, "0", 0, EPOCH_MAX)},
    {WHOLE(position, START, "0", 0, 0x1p64)},

    {NUMBERS(size, RECIPE, OPTION_WHOLE, "224", 2, 1, 8192), .spread = true},
    {CHOICE(crop, RECIPE, NULL, "random|center|none|padded")},
    {WHOLE(resize, RECIPE, NULL, 1, 16384)},
    {WHOLE(padding, RECIPE, "4", 0, 8192)},
    {REALS(scale, "0.08,1", 2, 0, 100)},
    {REALS(ratio, "0.75,1.3333333333333333", 2, 0.001, 1000)},
    {REALS(flip, NULL, 1, 0, 1)},
    {REALS(mean, "0.485,0.456,0.406", 3, -1000, 1000), .spread = true},
    {REALS(std, "0.229,0.224,0.225", 3, 0.000001, 1000), .spread = true},
    {CHOICE(interpolation, RECIPE, "bilinear", "bilinear|bicubic")},
    {CHOICE(dtype, RECIPE, "float32", "float32|float16|bfloat16|uint8")},
    {CHOICE(layout, RECIPE, "nchw", "nchw|nhwc")},
    {BOOLEAN(exif, RECIPE, "true")},

    {CHOICE(augment, RECIPE, "none", "none|trivial_wide|rand")},
    {WHOLE(rand_ops, RECIPE, "2", 1, 8)},
    {WHOLE(rand_magnitude, RECIPE, "9", 0, 30)},
    {REALS(jitter, "0,0,0,0", 4, 0, 10)},
    {REALS(jitter_probability, "1", 1, 0, 1)},
    {REALS(grayscale, "0", 1, 0, 1)},
    {REALS(erase, "0", 1, 0, 1)},

    {TEXT(classes, DATASET)},
    {TEXT(indices, DATASET)},
    {TEXT(labels, DATASET)},
    {TEXT(root, DATASET)},
    {TEXT(path_column, DATASET)},
    {TEXT(label_column, DATASET)},
    {BOOLEAN(images, DATASET, "true")},
    {TEXT(image_member, DATASET)},
    {TEXT(members, DATASET)},
    {WHOLE(member_bytes, DATASET, NULL, 1, 1 << 24)},
    {WHOLE(seq_len, DATASET, NULL, 1, 1 << 24)},
    {CHOICE(token_dtype, DATASET, "int64", "int64|int32")},
    {CHOICE(token_bits, DATASET, "auto", "auto|16|32")},

    {CHOICE(cache, SPEED, "auto", "auto|none|index|pixels")},
    {CHOICE(jpeg_decoder, SPEED, "auto", "auto|cpu|cuda")},
    {TEXT(device, TRAINER)},
    {TEXT(socket, TRAINER)},
    {NUMBERS(timeout, TRAINER, OPTION_REAL, "60", 1, 0, 1000000)},
    {WHOLE(hold, TRAINER, "2", 1, HOLD_MAX)},
};
const size_t option_count = COUNT_OF(option_table);
static_assert(COUNT_OF(option_table) <= 64, "options.given has a bit for each option");

static void settle_defaults(struct options *o)
{
    bool train = o->mode == MODE_TRAIN;
    if (!options_given(o, "shuffle"))
        o->shuffle = train;
    if (!options_given(o, "on_error"))
        o->on_error = train ? ON_ERROR_REPLACE : ON_ERROR_FAIL;
    if (!options_given(o, "crop"))
        o->crop = train ? CROP_RANDOM : CROP_CENTER;
    if (!options_given(o, "flip"))
        o->flip = train ? 0.5 : 0;
    if (!options_given(o, "resize"))
        o->resize = MAX(o->size[0], o->size[1]) * 8 / 7;
}

static void clear_unused(struct options *o)
{
    o->mode = MODE_TRAIN; /* it only chooses defaults */
    if (o->crop != CROP_RANDOM)
        o->scale[0] = o->scale[1] = o->ratio[0] = o->ratio[1] = 0;
    if (o->crop != CROP_CENTER)
        o->resize = 0;
    if (o->crop != CROP_PADDED)
        o->padding = 0;
    if (o->augment != AUGMENT_RAND)
        o->rand_ops = o->rand_magnitude = 0;
    if (o->jitter[0] + o->jitter[1] + o->jitter[2] + o->jitter[3] == 0)
        o->jitter_probability = 0;
    if (o->jitter_probability == 0)
        memset(o->jitter, 0, sizeof o->jitter);
    for (int channel = 0; o->dtype == DTYPE_UINT8 && channel < 3; channel++) {
        o->mean[channel] = 0;
        o->std[channel] = 1;
    }
    bool random = o->shuffle || o->crop == CROP_RANDOM || o->crop == CROP_PADDED ||
                  o->on_error == ON_ERROR_REPLACE || o->augment != AUGMENT_NONE ||
                  o->flip + o->jitter_probability + o->grayscale + o->erase > 0;
    if (!random)
        o->seed = 0;
}

br_status options_settle(struct options *o)
{
    if (!options_given(o, "mode"))
        return fail(BR_INVALID, "the option mode is required: mode=train (random crops, shuffled) "
                                "or mode=eval (centre crops, in order)");
    if (o->rank >= o->world_size)
        return fail(BR_INVALID, "rank=%" PRIu64 " must be less than world_size=%" PRIu64, o->rank,
                    o->world_size);
    if (o->scale[0] > o->scale[1] || o->ratio[0] > o->ratio[1])
        return fail(BR_INVALID, "%s must give the lower bound first",
                    o->scale[0] > o->scale[1] ? "scale" : "ratio");
    if (o->jitter[3] > 0.5)
        return fail(BR_INVALID, "the last number of jitter, the hue, must be at most 0.5");
    settle_defaults(o);
    clear_unused(o);
    return BR_OK;
}
