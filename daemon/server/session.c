#include "daemon/server/session.h"

#include "daemon/log.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A dying process closes its lifeline before the driver has dropped its mappings. If its exit is
 * not seen by then, it has called exec or is in another PID namespace. */
#define EXIT_GRACE_NS (500 * NS_PER_MS)

/* Two sockets, the process and a ring; and as many again for the files being read. */
enum { DESCRIPTORS_PER_SESSION = 8 };

static void greet(int lifeline, const uint8_t *token, br_status status)
{
    Wire__Failure refusal = WIRE__FAILURE__INIT;
    Wire__Greeting greeting = WIRE__GREETING__INIT;
    greeting.version = WIRE_VERSION;
    refusal.status = status;
    refusal.message = (char *)status_message();
    if (status)
        greeting.refusal = &refusal;
    else
        greeting.token = (ProtobufCBinaryData){TOKEN_BYTES, (uint8_t *)token};
    uint8_t packet[PACKET_MAX_BYTES];
    lifeline_send(lifeline, packet, wire__greeting__pack(&greeting, packet), -1);
}

/* ZeroMQ aborts if it cannot accept a connection. */
static br_status check_descriptors(const struct server *server)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    unsigned count = 0;
    const struct session *each = NULL;
    TAILQ_FOREACH (each, &server->sessions, link)
        count++;
    if (count < files.rlim_cur / DESCRIPTORS_PER_SESSION)
        return BR_OK;
    return fail(BR_LIMIT,
                "the daemon has %u connections, all that its limit of %ju open files allows; start "
                "it with a higher ulimit -Hn",
                count, (uintmax_t)files.rlim_cur);
}

static bool watch(struct session *session, int descriptor)
{
    return epoll_ctl(session->server->epoll, EPOLL_CTL_ADD, descriptor,
                     &(struct epoll_event){EPOLLIN, {.ptr = session}}) == 0;
}

static void unwatch(struct session *session, int *descriptor)
{
    if (*descriptor < 0)
        return;
    epoll_ctl(session->server->epoll, EPOLL_CTL_DEL, *descriptor, NULL);
    close(*descriptor);
    *descriptor = -1;
}

static br_status session_start(struct session *session)
{
    br_status status = lifeline_check_peer(session->lifeline, "trainer", &session->pid);
    if (!status)
        status = check_descriptors(session->server);
    if (status)
        return status;
    if (getrandom(session->token, TOKEN_BYTES, 0) != TOKEN_BYTES ||
        !watch(session, session->lifeline))
        return fail(BR_SYSTEM, "the daemon cannot take the connection: %m");
    session->token[0] |= 1; /* ZeroMQ reserves ids that start with a zero */
    /* A child that was made without fork's handlers keeps a dead trainer's lifeline open. */
    session->process = (int)syscall(SYS_pidfd_open, session->pid, 0);
    if (session->process >= 0)
        watch(session, session->process);
    return BR_OK;
}

void session_accept(struct server *server)
{
    int lifeline = accept4(server->listener.lifelines, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (lifeline < 0) {
        if (errno == EMFILE || errno == ENFILE)
            clock_sleep_ms(1); /* the connection stays queued, and would wake the loop at once */
        return;
    }
    struct session *session = must_calloc(1, sizeof *session);
    session->server = server;
    session->id = ++server->last_id;
    session->lifeline = lifeline;
    session->subscription.user = session;
    br_status status = session_start(session);
    greet(lifeline, session->token, status);
    if (status) {
        log_line(LOG_WARNING, "refused a connection: %s", status_message());
        close(lifeline);
        free(session);
        return;
    }
    options_init(&session->options);
    TAILQ_INSERT_TAIL(&server->sessions, session, link);
}

struct session *session_find(struct server *server, const uint8_t token[TOKEN_BYTES])
{
    struct session *session = NULL;
    TAILQ_FOREACH (session, &server->sessions, link)
        if (session->lifeline >= 0 && memcmp(session->token, token, TOKEN_BYTES) == 0)
            break;
    return session;
}

void session_enter(struct session *session, enum stage stage)
{
    session->stage = stage;
    session->since_ns = session->server->now_ns;
}

void session_refuse(struct session *session, br_status status)
{
    log_line(LOG_WARNING, "refused pid %d: %s", session->pid, status_message());
    reply_failure(session, status);
    session_enter(session, STAGE_REFUSED);
}

static void take_tally(struct session *session, const Wire__Tally *tally)
{
    if (!tally || !session->subscription.ring || tally->samples < session->served)
        return;
    session->ring->feed->totals.served += tally->samples - session->served;
    session->server->totals.served += tally->samples - session->served;
    session->served = tally->samples;
    session->waited_ns = tally->waited_ns;
    session->at = (struct cursor){tally->epoch, tally->position};
}

static br_status take_seek(struct session *session, const Wire__Seek *seek)
{
    struct cursor at = {seek->epoch, seek->position};
    br_status status = steps_start(&session->ring->feed->plan.steps, &at);
    if (status)
        return status;
    session->generation = seek->generation;
    session->at = at;
    subscription_seek(&session->subscription, at);
    return BR_OK;
}

static br_status take_request(struct session *session, const Wire__Request *request)
{
    bool serving = session->stage == STAGE_SERVING;
    if (!request || request->version != WIRE_VERSION)
        return fail(BR_PROTOCOL, "the request is not of protocol version %d", WIRE_VERSION);
    if (request->body_case == WIRE__REQUEST__BODY_SUBSCRIBE && session->stage == STAGE_GREETED)
        return admission_start(session, request->subscribe);
    if (request->body_case == WIRE__REQUEST__BODY_SEEK && serving)
        return take_seek(session, request->seek);

    if (request->body_case == WIRE__REQUEST__BODY_STATS) {
        reply_stats(session);
    } else if (request->body_case == WIRE__REQUEST__BODY_LABELS && serving) {
        reply_labels(session, request->labels->first);
    } else if (request->body_case == WIRE__REQUEST__BODY_RELEASE && serving) {
        const Wire__Release *release = request->release;
        if (subscription_release(&session->subscription, release->credit, release->serial,
                                 release->recorded, session->server->now_ns))
            take_tally(session, release->tally);
    } else {
        return fail(BR_PROTOCOL, "the request is unknown or out of turn");
    }
    return BR_OK;
}

void session_receive(struct session *session, const uint8_t *bytes, size_t size)
{
    /* A trainer has nothing to say while it is being admitted. */
    if (session->stage != STAGE_GREETED && session->stage != STAGE_SERVING)
        return;
    Wire__Request *request = wire__request__unpack(NULL, size, bytes);
    br_status status = take_request(session, request);
    if (status)
        session_refuse(session, status);
    if (request)
        wire__request__free_unpacked(request, NULL);
}

/* Only the goodbye, the lifeline's closing or the process's exit ends a session. */
static void read_lifeline(struct session *session, bool exited)
{
    uint8_t packet[PACKET_MAX_BYTES];
    ssize_t size = lifeline_receive(session->lifeline, packet, sizeof packet, NULL);
    bool closed = size == 0 || (size < 0 && errno == ECONNRESET);
    Wire__Tally *tally = size > 0 ? wire__tally__unpack(NULL, (size_t)size, packet) : NULL;
    bool goodbye = tally && tally->goodbye;
    if (goodbye)
        take_tally(session, tally);
    if (tally)
        wire__tally__free_unpacked(tally, NULL);
    if (!goodbye && !closed && !exited)
        return;
    bool may_map_gpu = !goodbye && session->wants_gpu && session->subscription.ring;
    session->gone_ns = session->server->now_ns + (may_map_gpu ? EXIT_GRACE_NS : 0);
    if (session->subscription.ring)
        log_line(LOG_INFO, "pid %d %s after %" PRIu64 " samples", session->pid,
                 goodbye ? "left" : "exited", session->served);
    unwatch(session, &session->lifeline);
}

void session_hang_up(struct session *session)
{
    bool exited = poll(&(struct pollfd){session->process, POLLIN, 0}, 1, 0) > 0;
    if (session->lifeline >= 0)
        read_lifeline(session, exited);
    if (exited) {
        session->gone_ns = session->server->now_ns;
        unwatch(session, &session->process);
    }
}

static void release_gpu(void *about)
{
    struct session *session = about;
    for (uint32_t i = 0; i < CREDITS_MAX && session->events[i]; i++)
        session->device->ops->event_destroy(session->device, session->events[i]);
    session->device->ops->release(session->device);
}

/* The one teardown, for a goodbye, a crash and a refusal alike. */
static void session_destroy(struct session *session)
{
    TAILQ_REMOVE(&session->server->sessions, session, link);
    unwatch(session, &session->process);
    if (session->stage == STAGE_LISTING)
        catalog_cancel(&session->request);
    if (session->subscription.ring)
        subscription_detach(&session->subscription);
    if (session->ring)
        session->ring->users--;
    if (session->entry)
        catalog_entry_drop(session->entry);
    options_finish(&session->options);
    free(session->path);
    free(session->directory);
    if (session->device && session->device->is_gpu)
        errand_run(&session->errand, release_gpu, free, session);
    else
        free(session);
}

static int64_t session_advance(struct session *session)
{
    if (session->lifeline >= 0)
        return admission_advance(session);
    if (session->gone_ns > session->server->now_ns)
        return session->gone_ns;
    if (session->stage != STAGE_OPENING && session->stage != STAGE_GROWING)
        session_destroy(session);
    return INT64_MAX;
}

int64_t sessions_advance(struct server *server)
{
    int64_t due_ns = INT64_MAX;
    for (struct session *each = TAILQ_FIRST(&server->sessions), *next = NULL; each; each = next) {
        next = TAILQ_NEXT(each, link);
        int64_t own_ns = session_advance(each);
        due_ns = MIN(due_ns, own_ns);
    }
    return due_ns;
}
