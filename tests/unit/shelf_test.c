/* How long a cache that nobody uses is kept. */
#include "daemon/cache/budget.h"
#include "daemon/cache/shelf.h"
#include "daemon/errand.h"

#include <criterion/criterion.h>
#include <poll.h>

static const struct dataset dataset = {.path = "/set", .count = 1, .has_images = true};

/* Returns what the cache holds. */
static size_t use_cache(bool keep_using)
{
    static const uint8_t pixel[BUFFER_SLACK_BYTES];
    struct cache_user user = {shelf_borrow(&dataset, 0), &dataset, .mode = CACHE_INDEX};
    struct picture picture;
    picture_from_raw(pixel, 1, 1, 3, &picture);
    cache_budget_set(MIB);
    cr_assert_not_null(cache_visit(&user, 0, 1, &picture).record);
    if (!keep_using)
        shelf_return(user.cache);
    return cache_budget_used_bytes();
}

Test(shelf, an_unused_cache_is_freed_when_its_time_is_up)
{
    int bell = errands_init();
    int64_t start_ns = clock_now_ns();
    size_t bytes = use_cache(false);
    int64_t due_ns = shelf_advance(start_ns);
    cr_assert(due_ns >= start_ns + SHELF_KEEP_NS && due_ns <= clock_now_ns() + SHELF_KEEP_NS);
    cr_assert(shelf_advance(due_ns - 1) == due_ns && cache_budget_used_bytes() == bytes);
    cr_assert_eq(shelf_advance(due_ns), INT64_MAX);
    cr_assert_eq(poll(&(struct pollfd){bell, POLLIN, 0}, 1, 60000), 1);
    errands_finish();
    cr_assert_eq(cache_budget_used_bytes(), 0);
}

Test(shelf, only_an_unused_cache_gives_way_and_only_if_it_must)
{
    size_t bytes = use_cache(false);
    cr_assert(shelf_make_room(8) && cache_budget_used_bytes() == bytes + 8);
    cr_assert(shelf_make_room(MIB - 8));
    cache_budget_give(MIB);

    use_cache(true);
    cr_assert_not(shelf_make_room(MIB));
    cr_assert(shelf_advance(INT64_MAX) == INT64_MAX && cache_budget_used_bytes() == bytes);
}
