/* One input: a struct choices, then a descriptor with its addresses filled in. */
#pragma once

#include <stdbool.h>

#include "evfw/entry.h"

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
