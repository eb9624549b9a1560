/* The soft device: serves the daemon's socket, on standard input, until it closes. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/operation.h"
#include "port.h"
#include "protocol.h"

enum {
    NICENESS = 5,
    /* For one job. Populating beats faulting, but it cannot be paused, and covers unused pages. */
    MOST_POPULATED_BYTES = 32 << 20,
};

union message {
    uint32_t kind;
    struct evfw_soft_map map;
    struct evfw_soft_unmap unmap;
    struct {
        struct evfw_soft_submit submit;
        struct evfw_soft_relocation relocations[SOFT_MAX_RELOCATIONS];
    };
    uint8_t bytes[sizeof(struct evfw_soft_submit) +
                  SOFT_MAX_RELOCATIONS * sizeof(struct evfw_soft_relocation) + SOFT_MAX_DESCRIPTOR];
};

struct reply {
    struct evfw_soft_completion completion;
    uint8_t descriptor[SOFT_MAX_DESCRIPTOR];
};

/* What has been mapped for the next job. */
static struct {
    uint64_t populated_bytes, ns;
} mapping;

static void map_buffer(const struct evfw_soft_map *map, int fd) {
    uint64_t start = now_ns();
    bool populate = mapping.populated_bytes + map->size <= MOST_POPULATED_BYTES;
    window_map(map->buffer, fd, map->size, map->writable, populate);
    mapping.populated_bytes += populate ? map->size : 0;
    mapping.ns += now_ns() - start;
}

/* Copies the descriptor out of a submission and patches its addresses, as a board's driver does. */
static enum soft_result relocate(const union message *message, size_t length, uint8_t *descriptor,
                                 size_t *size) {
    size_t count = message->submit.relocations;
    size_t start = sizeof message->submit + count * sizeof *message->relocations;
    if (count > SOFT_MAX_RELOCATIONS || length < start + sizeof(struct evfw_header) ||
        length - start > SOFT_MAX_DESCRIPTOR)
        return SOFT_BAD_SUBMISSION;
    *size = length - start;
    memcpy(descriptor, message->bytes + start, *size);
    for (size_t i = 0; i < count; i++) {
        struct evfw_soft_relocation relocation = message->relocations[i];
        uint64_t address = window_address(relocation.buffer, relocation.offset);
        if (relocation.slot > *size - sizeof address)
            return SOFT_BAD_SUBMISSION;
        if (!address)
            return SOFT_NOT_MAPPED;
        memcpy(descriptor + relocation.slot, &address, sizeof address);
    }
    return SOFT_RAN;
}

/* Says whether it succeeded. */
static bool run_job(const struct evfw_port *port, const union message *message, size_t length) {
    static struct reply reply;
    size_t size = 0;
    bool has_succeeded = false;
    reply.completion = (struct evfw_soft_completion){
        .request = message->submit.request,
        .result = relocate(message, length, reply.descriptor, &size),
    };
    if (reply.completion.result == SOFT_RAN) {
        uint64_t start = now_ns();
        interrupts_allow(reply.completion.request);
        has_succeeded = evfw_run(port, reply.descriptor, size) == EVFW_OK;
        uint64_t interrupted = interrupts_forbid();
        reply.completion.kernel_ns = now_ns() - start - interrupted + mapping.ns;
    }
    mapping.populated_bytes = mapping.ns = 0;
    /* If the daemon has gone, the next receive says so. */
    send(DAEMON, &reply, sizeof reply.completion + evfw_min(size, SOFT_REPLY_BYTES), MSG_NOSIGNAL);
    return has_succeeded;
}

static bool take_permit(void) {
    uint64_t one;
    return read(PERMITS, &one, sizeof one) == sizeof one;
}

static ssize_t receive(union message *message, int *fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *fd)];
    struct iovec data = {message, sizeof *message};
    struct msghdr header = {.msg_iov = &data,
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof control};
    ssize_t length;
    do
        length = recvmsg(DAEMON, &header, MSG_TRUNC); /* the true length, even if it is cut */
    while (length < 0 && errno == EINTR);

    *fd = -1;
    struct cmsghdr *rights = length > 0 ? CMSG_FIRSTHDR(&header) : NULL;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof *fd))
        memcpy(fd, CMSG_DATA(rights), sizeof *fd);
    return length;
}

static int serve(const struct evfw_port *port, uint64_t poll_ns) {
    static union message message;
    for (bool may_follow = false;;) {
        int fd = -1;
        ssize_t length = (ssize_t)interrupts_take_follower(&message);
        if (!length) {
            wait_for_daemon(poll_ns);
            length = receive(&message, &fd);
        }
        if (length <= 0)
            return length == 0 || errno == ECONNRESET ? EXIT_SUCCESS : EXIT_FAILURE;
        if (message.kind == SOFT_MAP && length == sizeof message.map)
            map_buffer(&message.map, fd);
        else if (message.kind == SOFT_UNMAP && length == sizeof message.unmap)
            window_unmap(message.unmap.buffer, message.unmap.in_background);
        else if (message.kind == SOFT_SUBMIT && (size_t)length >= sizeof message.submit)
            may_follow = run_job(port, &message, (size_t)length);
        else if (message.kind == SOFT_FOLLOW && (size_t)length >= sizeof message.submit)
            may_follow = may_follow && take_permit() && run_job(port, &message, (size_t)length);
        else if (message.kind != SOFT_PAUSE && message.kind != SOFT_RESUME)
            return EXIT_FAILURE;
        if (fd >= 0)
            close(fd);
    }
}

/* It takes the workers, the highest tier, and optionally the microseconds to poll for and a label,
 * which is only for whoever lists the processes. */
int main(int argc, char **argv) {
    int workers = argc >= 3 ? atoi(argv[1]) : 0;
    int wanted_isa = argc >= 3 ? atoi(argv[2]) : -1;
    if (workers < 1 || workers > EVFW_MAX_WORKERS || wanted_isa < 0) {
        fputs("evrun-firmware is started by the daemon; run `evrun serve`\n", stderr);
        return 2;
    }
    /* A terminal or a service manager signals the whole group, but accepted jobs must finish. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    /* A hung job would never see the socket close. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* A flooded device is never idle, and the daemon must not wait behind it for a core. */
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);

    sigset_t urgent;
    sigemptyset(&urgent);
    sigaddset(&urgent, SIGURG);
    pthread_sigmask(SIG_BLOCK, &urgent, NULL); /* the threads inherit this */
    if (!window_reserve() || !workers_start((uint32_t)workers)) {
        fputs("evrun-firmware: cannot reserve 4 GiB of addresses or start its workers\n", stderr);
        return EXIT_FAILURE;
    }
    interrupts_start();
    pthread_sigmask(SIG_UNBLOCK, &urgent, NULL);
    const struct evfw_port port = {
        .isa = cpu_runs((unsigned)wanted_isa) ? (enum evfw_isa)wanted_isa : best_isa(),
        .workers = (uint32_t)workers,
        .translate = window_translate,
        .parallel_for = workers_run,
    };
    return serve(&port, argc >= 4 ? strtoull(argv[3], NULL, 10) * 1000 : 0);
}
