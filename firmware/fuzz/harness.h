/* What the fuzzer and the race check share. An input is a struct choices, and then a descriptor
 * with its addresses filled in. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "evfw/entry.h"

/* Aborts, so that libFuzzer saves the input. Unlike assert, it survives a release build. */
static inline void require(bool holds, const char *failure) {
    if (!holds) {
        fprintf(stderr, "error: %s\n", failure);
        abort();
    }
}

/* Every value of every field is valid. seeds.py writes the same structure. */
struct choices {
    uint8_t tier;        /* modulo the number that this CPU has */
    uint8_t workers;     /* one fewer than there are, modulo EVFW_MAX_WORKERS */
    uint8_t keeps_sizes; /* if even, spans are resized to suit the geometry */
    uint8_t scratch_fill;
    uint8_t noise_mask, noise_flip; /* spans hold (noise & mask) ^ flip */
    uint8_t unused[2];
};

_Static_assert(sizeof(struct choices) == 8, "the mutator relies on aligned descriptor fields");

typedef void parallel_for_fn(evfw_task *task, const void *job, uint32_t count, uint64_t bytes);

struct outcome {
    uint16_t opcode, abi_version;
    enum evfw_status status;
};

/* Runs the `size` bytes at `descriptor`, which it leaves unchanged. */
struct outcome input_run(struct choices choices, const uint8_t *descriptor, size_t size,
                         parallel_for_fn *parallel_for);

/* The firmware's operations, as its capability query lists them. */
const struct evfw_capabilities_desc *registry(void);

/* Which entry an accepted job ran. */
size_t registry_index(struct outcome outcome);
