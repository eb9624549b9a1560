/* What an operation gives the entry, and what it may use. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "evfw/entry.h"

/* NULL for success; otherwise the field and the rule that it breaks. */
typedef const char *evfw_refusal;

/* What follows an operation's structure. The host can still write to it. */
struct evfw_table {
    const volatile void *entries;
    uint32_t size; /* in bytes */
};

/* An operation defines one of these, and ops/table.h gives it an opcode. */
struct evfw_operation {
    uint16_t abi_version;
    uint32_t descriptor_size;
    /* The host can still write to `descriptor`: copy it before reading any field. */
    evfw_refusal (*run)(const struct evfw_port *port, void *descriptor);
    /* Instead of `run`, for an operation that takes a table. */
    evfw_refusal (*run_with_table)(const struct evfw_port *port, void *descriptor,
                                   struct evfw_table table);
};

/* What `run` returns for a bad value in an input, which the host could not have refused. `reason`
 * is "field: rule", with the field as a request names it. The client sees both, and the value. */
evfw_refusal evfw_reject(void *descriptor, const char *reason, float value);

/* One port of a job. `size` is what the operation derived for itself. */
struct evfw_binding {
    struct evfw_span span;
    uint64_t size;
    uint32_t alignment;
    bool written;
    uint8_t *memory; /* out */
};

/* Checks sizes, addresses, alignment and overlap, then translates each span. An empty span needs no
 * address, and gets no memory. */
evfw_refusal evfw_bind(const struct evfw_port *port, struct evfw_binding *bindings, size_t count);

/* Where part `index` of `parts` equal parts of 0..total starts. */
static inline uint32_t evfw_split(uint32_t total, uint32_t index, uint32_t parts) {
    return (uint32_t)((uint64_t)total * index / parts);
}

static inline bool evfw_within(uint32_t value, uint32_t least, uint32_t greatest) {
    return value >= least && value <= greatest;
}

static inline size_t evfw_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t evfw_round_up(size_t size, size_t multiple) {
    return (size + multiple - 1) / multiple * multiple;
}
