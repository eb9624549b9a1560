/* Reads the daemon's messages in the middle of a job, from a signal handler on the first worker.
 * SIGSTOP would pause a job too, but the process could then not let go of freed buffers. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "port.h"
#include "protocol.h"

static atomic_bool is_allowed;
static atomic_bool was_missed = true; /* a signal that came before the handler left no trace */
static _Atomic uint64_t running_request, taken_ns;

union message {
    uint32_t kind;
    struct evfw_soft_unmap unmap;
    struct evfw_soft_control control;
    uint8_t follower[SOFT_MAX_FOLLOWER_BYTES];
};

/* The followers that lay before an urgent message. The spare slot receives the next message. */
enum { SLOTS = SOFT_MAX_FOLLOWERS + 1 };
static struct {
    union message messages[SLOTS];
    size_t lengths[SLOTS];
    atomic_uint first, count;
} kept;

static void pause_job(bool wants_answer) {
    workers_pause();
    if (wants_answer) {
        workers_wait_until_paused();
        struct evfw_soft_completion answer = {.request = running_request, .result = SOFT_PAUSED};
        send(DAEMON, &answer, sizeof answer, MSG_NOSIGNAL);
    }
}

/* Returns when the socket is empty and the job is not paused. */
static void serve_messages(void) {
    for (bool is_paused = false;;) {
        size_t slot = (kept.first + kept.count) % SLOTS;
        union message *message = &kept.messages[slot];
        int flags = MSG_TRUNC | (is_paused ? 0 : MSG_DONTWAIT);
        ssize_t length = recv(DAEMON, message, sizeof *message, flags);
        if (length < 0 && errno == EAGAIN)
            return;
        if (length < 0 && errno == EINTR)
            continue;
        if (length < (ssize_t)sizeof message->control || length > (ssize_t)sizeof *message)
            _exit(length == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
        if (message->kind == SOFT_FOLLOW && kept.count < SOFT_MAX_FOLLOWERS) {
            kept.lengths[slot] = (size_t)length;
            kept.count++;
        } else if (message->kind == SOFT_UNMAP) {
            window_unmap(message->unmap.buffer, message->unmap.in_background);
        } else if (message->kind == SOFT_PAUSE) {
            is_paused = true;
            pause_job(message->control.wants_answer);
        } else if (message->kind == SOFT_RESUME) {
            is_paused = false;
            workers_resume();
        } else {
            _exit(EXIT_FAILURE);
        }
    }
}

static void interrupt(int signal_number) {
    (void)signal_number;
    was_missed = !is_allowed;
    if (was_missed)
        return;
    int interrupted_errno = errno;
    uint64_t start = now_ns();
    serve_messages();
    taken_ns += now_ns() - start;
    errno = interrupted_errno;
}

void interrupts_start(void) {
    sigaction(SIGURG, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART}, NULL);
}

void interrupts_allow(uint64_t request) {
    running_request = request;
    taken_ns = 0;
    is_allowed = true;
    if (was_missed)
        raise(SIGURG);
}

uint64_t interrupts_forbid(void) {
    is_allowed = false;
    return taken_ns;
}

size_t interrupts_take_follower(void *message) {
    if (!kept.count)
        return 0;
    size_t slot = kept.first;
    memcpy(message, &kept.messages[slot], kept.lengths[slot]);
    kept.first = (unsigned)(slot + 1) % SLOTS;
    kept.count--;
    return kept.lengths[slot];
}
