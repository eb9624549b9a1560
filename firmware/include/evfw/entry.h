/* The one entry that every port calls. */
#pragma once

#include "evfw/wire.h"

#define EVFW_MAX_WORKERS 4
#define EVFW_SCRATCH_BYTES (1024 * 1024)
#define EVFW_SCRATCH_ALIGNMENT 64

typedef void evfw_task(const void *job, uint32_t index, void *scratch);

struct evfw_port {
    enum evfw_isa isa;
    uint32_t workers; /* 1..EVFW_MAX_WORKERS */

    /* The memory at a device address, or NULL unless all `size` bytes are accessible. */
    void *(*translate)(uint32_t address, uint32_t size);

    /* Runs indices 0..count-1 and returns when all are done. Each call gets its worker's
     * EVFW_SCRATCH_BYTES. `bytes` estimates the whole job's traffic, so that the port can leave
     * its workers asleep for a small one. */
    void (*parallel_for)(evfw_task *task, const void *job, uint32_t count, uint64_t bytes);
};

/* Runs one descriptor of at most `capacity` bytes, and writes the outcome into its header.
 * Calls must not overlap. The descriptor is 8-byte aligned, and nothing in it is trusted. */
enum evfw_status evfw_run(const struct evfw_port *port, void *descriptor, size_t capacity);
