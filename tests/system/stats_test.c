/* What `batchring stats` says, and whether it is true. */
#include "tests/sim/sim.h"
#include "tests/support/hang.h"
#include "tests/support/rig.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

SYSTEM_SUITE(stats);

static json_t *first_of(const json_t *object, const char *list)
{
    return json_array_get(json_object_get(object, list), 0);
}

static double number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static json_t *the_trainer(void)
{
    return first_of(daemon_stats(), "subscriptions");
}

static char *shown(const char *flag)
{
    struct outcome outcome = process_run("batchring stats %s", flag);
    cr_assert_eq(outcome.status, 0, "%s", outcome.err);
    return outcome.out;
}

static void await_bottleneck(const char *cause, const char *line)
{
    EVENTUALLY(!strcmp(json_string_value(json_object_get(daemon_stats(), "bottleneck")), cause));
    EVENTUALLY(strstr(shown(""), text("\nBottleneck: %s. ", line)));
}

static struct process pull_for_ever(const char *dataset, const char *options)
{
    return process_start("batchring pull %s %s mode=train --epochs 1000000 %s", dataset,
                         rig_device_option(), options);
}

static void end(struct process process)
{
    kill(process.pid, SIGKILL);
    process_wait(process);
}

Test(stats, figures_match_what_the_trainers_did)
{
    char *dataset = dataset_make("set", 24, 2);
    file_write(text("%s/class00/00001.jpg", dataset), "junk", 4);
    daemon_start("");
    ASSERT_CONTAINS(shown(""), "\nNo trainers.\n");
    br_loader *loader = loader_open(
        dataset, "mode=eval on_error=blank batch_size=4 size=8 cache=none jpeg_decoder=cuda");
    next_hash(loader);
    next_hash(loader);
    EVENTUALLY(number(the_trainer(), "samples_served") == 8);
    const br_batch *held = batch_acquire(loader);
    EVENTUALLY(number(the_trainer(), "oldest_lease_seconds") > 0.2);
    json_t *feed = NULL, *ring = NULL;
    EVENTUALLY((ring = first_of(feed = first_of(daemon_stats(), "feeds"), "rings"),
                number(json_object_get(ring, "slot_states"), "lent") == number(ring, "slots") &&
                    number(feed, "samples_made") + number(feed, "bad_samples") >=
                        4 * (2 + number(ring, "slots"))));
    cr_assert_geq(number(ring, "bytes"), number(ring, "slots") * 4 * 3 * 8 * 8 * sizeof(float));
    double made = number(feed, "samples_made"), bad = number(feed, "bad_samples");
    cr_assert(bad >= 1 && made + bad == 4 * (2 + number(ring, "slots")));
    json_t *decoders = json_object_get(feed, "decoders");
    cr_assert_eq(number(decoders, "cpu") + number(decoders, "cuda") + number(decoders, "hardware"),
                 made);
    cr_assert_eq(number(decoders, "cpu") == made, rig_device() == RIG_CPU);

    json_t *trainer = the_trainer();
    cr_assert(number(trainer, "pid") == getpid() && number(trainer, "position") == 8);
    cr_assert_gt(number(trainer, "waited_seconds"), 0);
    batch_release(loader, held);
    br_close(loader);
}

Test(stats, two_trainers_in_step_share_each_batch)
{
    char *dataset = dataset_make("set", 8, 2);
    daemon_start("");
    br_loader *one = loader_open(dataset, "mode=train batch_size=8 size=8");
    br_loader *other = loader_open(dataset, "mode=train batch_size=8 size=8");
    for (int step = 0; step < 400; step++)
        cr_assert_eq(next_hash(one), next_hash(other));
    EVENTUALLY(daemon_count("samples_served") == 6400);
    cr_assert_float_eq(6400.0 / (double)daemon_count("samples_made"), 2, 0.3);
    /* Its window may have opened only just now, so the trainers go on. */
    EVENTUALLY((next_hash(one), next_hash(other),
                fabs(number(first_of(daemon_stats(), "feeds"), "sharing") - 2) < 0.3));
    br_close(one);
    br_close(other);
}

Test(stats, a_slow_trainer_is_the_bottleneck)
{
    daemon_start("");
    struct process trainer =
        pull_for_ever(dataset_make("set", 8, 2), "size=8 batch_size=2 --step-ms 100");
    EVENTUALLY(daemon_count("samples_served") >= 10 && number(the_trainer(), "waiting") < 0.1);
    await_bottleneck("trainers", "the trainers");
    json_t *about = the_trainer();
    cr_assert(number(about, "served_per_s") > 0 && number(about, "served_per_s") < 40);
    ASSERT_CONTAINS(shown(""), "  batchring pull /");
    end(trainer);
}

Test(stats, large_images_make_decode_the_bottleneck)
{
    char *dataset = text("%s/set", scratch_dir());
    jpeg_write(text("%s/a/large.jpg", dataset),
               (struct jpeg_style){.width = 1200, .height = 1200, .progressive = true});
    daemon_start("");
    struct process trainer = pull_for_ever(dataset, "size=8 cache=none");
    await_bottleneck("decode", "decode");
    end(trainer);
}

Test(stats, a_hung_file_system_makes_storage_the_bottleneck)
{
    char *dataset = dataset_make("set", 8, 2);
    samples_hang();
    daemon_start("");
    struct process trainer = pull_for_ever(dataset, "size=8");
    EVENTUALLY(number(the_trainer(), "waiting") > 0.5);
    await_bottleneck("storage", "storage");
    end(trainer);
}

/* With large batches the workers run out of GPU scratch space, and look busy. */
Test(stats, held_kernels_make_the_gpu_the_bottleneck)
{
    rig_only_on(RIG_SIM);
    char *dataset = dataset_make("set", 8, 2);
    for (int i = 0; i < 4096; i++)
        cr_assert_eq(
            link(text("%s/class00/00000.jpg", dataset), text("%s/class00/again%d.jpg", dataset, i)),
            0);
    for (int batch_size = 2; batch_size <= 2048; batch_size *= 1024) {
        pid_t daemon = daemon_start("");
        br_loader *warm = loader_open(dataset, "mode=eval size=8 batch_size=1");
        next_hash(warm);
        br_close(warm);
        EVENTUALLY(daemon_count("feeds") == 0);
        struct process trainer = pull_for_ever(dataset, text("size=8 batch_size=%d", batch_size));
        EVENTUALLY(daemon_count("subscriptions") == 1);
        sim_hold(daemon, SIM_KERNELS, 0);
        await_bottleneck("gpu", "the GPU");
        end(trainer);
        daemon_stop(SIGKILL);
    }
}

Test(stats, names_are_escaped_in_every_form)
{
    daemon_start("");
    struct process trainer = pull_for_ever(dataset_make("a\"b\\c\n\033[2J\xff%sé", 4, 2),
                                           "size=8 --step-ms 1000 seed=424242");
    EVENTUALLY(daemon_count("subscriptions") == 1);
    char *table = shown(""), *json = shown("--json"), *metrics = shown("--prometheus");
    ASSERT_CONTAINS(table, "/a\"b\\c\\x0a\\x1b[2J\\xff%sé\n");
    ASSERT_CONTAINS(json, "/a\\\"b\\\\c\\\\x0a\\\\x1b[2J\\\\xff%sé\"");
    ASSERT_CONTAINS(metrics, "/a\\\"b\\\\c\\\\x0a\\\\x1b[2J\\\\xff%sé\"");
    cr_assert_null(strpbrk(text("%s%s%s", table, json, metrics), "\033\xff"));
    ASSERT_CONTAINS(metrics, "command=\"batchring pull\"} 1\n");
    cr_assert_null(strstr(metrics, "seed=424242"));
    end(trainer);
}

Test(stats, names_are_escaped_in_logs_and_errors)
{
    static const char odd[] = "a\n<3>b\033[2J\xc2\x9b\xe2\x80\xae\xff%n",
                      safe[] = "a\\x0a<3>b\\x1b[2J\\xc2\\x9b\\xe2\\x80\\xae\\xff%n";
    char *dataset = dataset_make(odd, 4, 2);
    file_write(text("%s/class00/%s.jpg", dataset, odd), "junk", 4);
    daemon_start("");
    const char *said[] = {
        process_run("batchring pull %s mode=eval size=8 on_error=blank", dataset).err,
        process_run("batchring pull %s mode=eval size=8", dataset).err,
        process_run("batchring pull %s/none mode=eval", dataset).err,
        process_run("batchring pull %s %s=1", dataset, odd).err,
        process_run("batchring stats --%s", odd).err,
        process_run("batchring doctor --socket %s/socket", dataset).out,
        process_run("batchringd --%s", odd).err,
        process_run("batchringd --check-config --config %s", dataset).err,
        daemon_log(),
    };
    for (size_t i = 0; i < COUNT_OF(said); i++) {
        ASSERT_CONTAINS(said[i], safe);
        cr_assert(!strpbrk(said[i], "\033\x9b\xff") && !strstr(said[i], "\n<3>"), "%s", said[i]);
    }
}

Test(stats, the_table_tells_ranks_apart)
{
    char *dataset = dataset_make("set", 8, 2);
    daemon_start("");
    br_loader *first = loader_open(dataset, "mode=eval size=8 batch_size=2 world_size=2");
    br_loader *second = loader_open(dataset, "mode=eval size=8 batch_size=2 world_size=2 rank=1");
    char *table = shown("");
    ASSERT_CONTAINS(table, "DATASET\n   1  ");
    ASSERT_CONTAINS(table, "/set (rank 0 of 2)\n   2  ");
    ASSERT_CONTAINS(table, "/set (rank 1 of 2)\n\nFEED");
    br_close(first);
    br_close(second);
}

static bool file_contains(const char *path, const char *words)
{
    char *content = file_read(path, NULL);
    bool found = strstr(content, words);
    free(content);
    return found;
}

Test(stats, watching_outlasts_the_daemon)
{
    rig_only_on(RIG_CPU);
    cr_assert_eq(process_run("batchring stats").status, 1);
    struct process watcher = process_start("batchring stats --watch");
    EVENTUALLY(file_contains(watcher.err_path, "no daemon answers"));
    pid_t daemon = daemon_start("");
    EVENTUALLY(file_contains(watcher.out_path, text("pid %d,", daemon)));
    end(watcher);
}
