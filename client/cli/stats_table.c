/* The statistics for a person. Users' text comes last on its line, where its width is free. */
#include "client/cli/stats.h"
#include "common/base.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { CELL_BYTES = 4096, COMMAND_BYTES = 60, COLUMNS_MAX = 10 };

struct cell {
    char text[CELL_BYTES];
};

struct column {
    const char *heading, *key;
    struct cell (*format)(const json_t *row, const char *key);
    bool left;
};

static PRINTF(1, 2) struct cell cell_of(const char *format, ...)
{
    struct cell cell;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cell.text, CELL_BYTES, format, arguments);
    va_end(arguments);
    return cell;
}

static struct cell count_cell(const json_t *row, const char *key)
{
    return cell_of("%.0f", stats_number(row, key));
}

static struct cell factor_cell(const json_t *row, const char *key)
{
    return cell_of("%.1fx", stats_number(row, key));
}

static struct cell percent_cell(const json_t *row, const char *key)
{
    return cell_of("%.0f%%", 100 * stats_number(row, key));
}

static struct cell text_cell(const json_t *row, const char *key)
{
    return cell_of("%s", TEXT_ESCAPED(stats_text(row, key)));
}

static struct cell time_cell(const json_t *row, const char *key)
{
    double seconds = stats_number(row, key);
    return seconds < 120    ? cell_of("%.1f s", seconds)
           : seconds < 7200 ? cell_of("%.0f min", seconds / 60)
                            : cell_of("%.1f h", seconds / 3600);
}

static struct cell size_of(double bytes)
{
    return bytes < 1024.0 * MIB ? cell_of("%.*f MiB", bytes < 10.0 * MIB, bytes / MIB)
                                : cell_of("%.1f GiB", bytes / MIB / 1024);
}

/* Over the feed's rings: of `key`, or of that part of it. */
static double ring_sum(const json_t *feed, const char *key, const char *part)
{
    double sum = 0;
    size_t i = 0;
    const json_t *ring = NULL;
    json_array_foreach (json_object_get(feed, "rings"), i, ring)
        sum += part ? stats_number(json_object_get(ring, key), part) : stats_number(ring, key);
    return sum;
}

static struct cell memory_cell(const json_t *feed, const char *key)
{
    return size_of(ring_sum(feed, key, NULL));
}

static struct cell slots_cell(const json_t *feed, const char *key)
{
    return cell_of("%.0f/%.0f/%.0f", ring_sum(feed, key, "filling"), ring_sum(feed, key, "lent"),
                   ring_sum(feed, key, "free"));
}

/* Adds a count's share of the samples that the feed has made, as in "cpu 6%, cuda 94%". */
static void add_share(struct cell *cell, const json_t *feed, const char *name, double count)
{
    size_t used = strcmp(cell->text, "-") == 0 ? 0 : strlen(cell->text);
    if (count > 0)
        snprintf(cell->text + used, CELL_BYTES - used, "%s%.12s %.0f%%", used ? ", " : "",
                 TEXT_ESCAPED(name), 100 * count / MAX(stats_number(feed, "samples_made"), count));
}

static struct cell hits_cell(const json_t *feed, const char *key)
{
    (void)key;
    struct cell cell = {"-"};
    add_share(&cell, feed, "index", stats_number(feed, "index_hits"));
    add_share(&cell, feed, "pixels", stats_number(feed, "pixel_hits"));
    return cell;
}

static struct cell decoders_cell(const json_t *feed, const char *key)
{
    struct cell cell = {"-"};
    const char *name = NULL;
    json_t *count = NULL;
    json_object_foreach (json_object_get(feed, key), name, count)
        add_share(&cell, feed, name, json_number_value(count));
    return cell;
}

/* Each rank has a feed of its own. */
static struct cell dataset_cell(const json_t *feed, const char *key)
{
    struct cell path = text_cell(feed, key);
    double ranks = stats_number(feed, "world_size");
    return ranks > 1
               ? cell_of("%s (rank %.0f of %.0f)", path.text, stats_number(feed, "rank"), ranks)
               : path;
}

/* The program's folder is left out, as an environment's would fill the cell. */
static struct cell command_cell(const json_t *trainer, const char *key)
{
    const char *command = stats_text(trainer, key);
    const char *slash = memrchr(command, '/', strcspn(command, " "));
    command = slash ? slash + 1 : command;
    char start[COMMAND_BYTES];
    text_escape(command, start, sizeof start);
    return cell_of("%s%s", start, strcmp(start, TEXT_ESCAPED(command)) == 0 ? "" : "...");
}

static const struct column feed_columns[COLUMNS_MAX] = {
    {"FEED", "id", count_cell, false},
    {"MADE/S", "made_per_s", count_cell, false},
    {"SHARING", "sharing", factor_cell, false},
    {"FILLING/LENT/FREE", "slot_states", slots_cell, false},
    {"MEMORY", "bytes", memory_cell, false},
    {"BAD", "bad_samples", count_cell, false},
    {"CACHE HITS", NULL, hits_cell, true},
    {"DECODERS", "decoders", decoders_cell, true},
    {"DATASET", "dataset", dataset_cell, true},
};

static const struct column trainer_columns[COLUMNS_MAX] = {
    {"FEED", "feed", count_cell, false},
    {"PID", "pid", count_cell, false},
    {"DEVICE", "device", text_cell, true},
    {"EPOCH", "epoch", count_cell, false},
    {"POSITION", "position", count_cell, false},
    {"SAMPLES/S", "served_per_s", count_cell, false},
    {"WAITING", "waiting", percent_cell, false},
    {"OLDEST LEASE", "oldest_lease_seconds", time_cell, false},
    {"COMMAND", "command", command_cell, true},
};

/* Without a row, the headings. */
static void print_row(const struct column *columns, const int *widths, const json_t *row)
{
    for (const struct column *column = columns; column->heading; column++) {
        struct cell cell = row ? column->format(row, column->key) : cell_of("%s", column->heading);
        if (column[1].heading)
            printf("%*s  ", widths[column - columns] * (column->left ? -1 : 1), cell.text);
        else
            puts(cell.text);
    }
}

static void print_table(const struct column *columns, const json_t *rows)
{
    if (json_array_size(rows) == 0)
        return;
    int widths[COLUMNS_MAX] = {0};
    size_t i = 0;
    const json_t *row = NULL;
    for (size_t c = 0; columns[c].heading; c++) {
        widths[c] = (int)strlen(columns[c].heading);
        json_array_foreach (rows, i, row) {
            int width = (int)strlen(columns[c].format(row, columns[c].key).text);
            widths[c] = MAX(widths[c], width);
        }
    }
    putchar('\n');
    print_row(columns, widths, NULL);
    json_array_foreach (rows, i, row)
        print_row(columns, widths, row);
}

static void print_bottleneck(const json_t *stats)
{
    static const char *const lines[][2] = {
        {"trainers", "the trainers. The daemon keeps up with them."},
        {"storage", "storage. Trainers wait while files are listed or read.\n"
                    "Try a local disk, tar shards, or more memory for the page cache."},
        {"decode", "decode. Trainers wait for the daemon's CPU threads.\n"
                   "Try more threads, a cache with more room, or smaller images."},
        {"gpu", "the GPU. Trainers wait for the daemon's GPU work.\n"
                "If CPUs are idle, try jpeg_decoder=cpu."},
    };
    if (!json_array_size(json_object_get(stats, "subscriptions")) &&
        !json_array_size(json_object_get(stats, "listings"))) {
        puts("No trainers.");
        return;
    }
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        if (strcmp(lines[i][0], stats_text(stats, "bottleneck")) == 0)
            printf("Bottleneck: %s\n", lines[i][1]);
}

void stats_print_table(const json_t *stats)
{
    double threads = stats_number(stats, "threads");
    printf("batchringd %s: pid %.0f, up %s, %.0f thread%s, caches %s of %s\n",
           text_cell(stats, "version").text, stats_number(stats, "pid"),
           time_cell(stats, "uptime_seconds").text, threads, threads == 1 ? "" : "s",
           size_of(stats_number(stats, "cache_bytes")).text,
           size_of(stats_number(stats, "cache_limit_bytes")).text);
    if (json_is_true(json_object_get(stats, "reload_failed")))
        puts("The last reload failed, so an older config is in force; the daemon's log says why.");
    print_bottleneck(stats);
    size_t i = 0;
    const json_t *listing = NULL;
    json_array_foreach (json_object_get(stats, "listings"), i, listing)
        printf("Listing for pid %.0f, %.0f samples so far: %s\n", stats_number(listing, "pid"),
               stats_number(listing, "listed"), text_cell(listing, "dataset").text);
    print_table(feed_columns, json_object_get(stats, "feeds"));
    print_table(trainer_columns, json_object_get(stats, "subscriptions"));
}
