/* The messages between the daemon and the soft device, one to a SEQPACKET datagram. */
#pragma once

#include "evfw/wire.h"

enum {
    SOFT_MAX_RELOCATIONS = 64,
    SOFT_MAX_DESCRIPTOR = EVFW_MAX_DESCRIPTOR_BYTES,
    SOFT_REPLY_BYTES = 512, /* how much of the descriptor a completion brings back */
    SOFT_MAX_FOLLOWERS = 16,
    SOFT_MAX_FOLLOWER_BYTES = 8192, /* of the whole message */
};

/* While a job runs, MAP and SUBMIT may not be sent. SIGURG has the others read at once. */
enum soft_kind {
    SOFT_MAP = 1,
    SOFT_UNMAP = 2,
    SOFT_SUBMIT = 3,
    SOFT_PAUSE = 4,
    SOFT_RESUME = 5,
    /* A submission that was sent before the last one had ended. It runs only if that one
     * succeeded, and if it gets a permit. Otherwise it is dropped, with no completion.
     *
     * The permits are the count of an eventfd semaphore, on standard output. The daemon adds one
     * for each follower, and takes its last followers back by taking their permits first. */
    SOFT_FOLLOW = 6,
};

enum soft_result {
    SOFT_RAN = 0, /* the descriptor's header has the outcome */
    SOFT_BAD_SUBMISSION = 1,
    SOFT_NOT_MAPPED = 2,
    SOFT_PAUSED = 3, /* the job has not ended, and touches no memory until it is resumed */
};

/* Comes with the buffer's file descriptor. */
struct evfw_soft_map {
    uint32_t kind;
    uint32_t size;
    uint64_t buffer;
    uint64_t writable;
};

struct evfw_soft_unmap {
    uint32_t kind;
    uint32_t in_background; /* so that no job waits for it */
    uint64_t buffer;
};

/* PAUSE or RESUME. Either is ignored if the job has ended. */
struct evfw_soft_control {
    uint32_t kind;
    uint32_t wants_answer; /* a completion that says SOFT_PAUSED */
    uint64_t zero;
};

/* Followed by the relocations, then the descriptor. */
struct evfw_soft_submit {
    uint32_t kind;
    uint32_t relocations;
    uint64_t request;
};

struct evfw_soft_relocation {
    uint32_t slot;
    uint32_t offset;
    uint64_t buffer;
};

/* Followed by the start of the descriptor. */
struct evfw_soft_completion {
    uint64_t request;
    uint64_t kernel_ns; /* with the mapping of its buffers, and without its pauses */
    uint32_t result;
    uint32_t zero;
};
