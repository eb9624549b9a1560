/* The soft device: serves the daemon's socket, on standard input, until it closes. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "common/operation.h"
#include "port.h"
#include "protocol.h"

enum { DAEMON = STDIN_FILENO, NICENESS = 5 };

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

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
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

static void run_job(const struct evfw_port *port, const union message *message, size_t length) {
    static struct reply reply;
    size_t size = 0;
    reply.completion = (struct evfw_soft_completion){
        .request = message->submit.request,
        .result = relocate(message, length, reply.descriptor, &size),
    };
    if (reply.completion.result == SOFT_RAN) {
        uint64_t start = now_ns();
        evfw_run(port, reply.descriptor, size);
        reply.completion.kernel_ns = now_ns() - start;
    }
    /* If the daemon has gone, the next receive says so. */
    send(DAEMON, &reply, sizeof reply.completion + evfw_min(size, SOFT_REPLY_BYTES), MSG_NOSIGNAL);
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

static int serve(const struct evfw_port *port) {
    static union message message;
    for (;;) {
        int fd;
        ssize_t length = receive(&message, &fd);
        if (length <= 0)
            return length == 0 || errno == ECONNRESET ? EXIT_SUCCESS : EXIT_FAILURE;
        if (message.kind == SOFT_MAP && length == sizeof message.map)
            window_map(message.map.buffer, fd, message.map.size, message.map.writable);
        else if (message.kind == SOFT_UNMAP && length == sizeof message.unmap)
            window_unmap(message.unmap.buffer);
        else if (message.kind == SOFT_SUBMIT && (size_t)length >= sizeof message.submit)
            run_job(port, &message, (size_t)length);
        else
            return EXIT_FAILURE;
        if (fd >= 0)
            close(fd);
    }
}

int main(int argc, char **argv) {
    int workers = argc == 3 ? atoi(argv[1]) : 0;
    int wanted_isa = argc == 3 ? atoi(argv[2]) : -1;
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

    if (!window_reserve() || !workers_start((uint32_t)workers)) {
        fputs("evrun-firmware: cannot reserve 4 GiB of addresses or start its workers\n", stderr);
        return EXIT_FAILURE;
    }
    const struct evfw_port port = {
        .isa = cpu_runs((unsigned)wanted_isa) ? (enum evfw_isa)wanted_isa : best_isa(),
        .workers = (uint32_t)workers,
        .translate = window_translate,
        .parallel_for = workers_run,
    };
    return serve(&port);
}
