/* The hardware's prefetchers lose their way each time the walk jumps to another tile. So with each
 * row that it moves, a kernel asks for a row of the next block. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { CACHE_LINE = 64 };

struct sweep {
    uintptr_t next; /* it may point anywhere: a prefetch never faults */
    size_t row_bytes, row_step;
};

struct sweeps {
    struct sweep input, output;
};

static inline void prefetch(uintptr_t address) {
    __builtin_prefetch((const void *)address);
}

/* From an element of this block to the like element of the next, or 0 if nothing is swept. */
static inline uintptr_t sweep_lead(const struct sweep *sweep, const uint8_t *block) {
    return sweep->next ? sweep->next - (uintptr_t)block : 0;
}

static inline void sweep_row(struct sweep *sweep) {
    for (size_t line = 0; line < sweep->row_bytes; line += CACHE_LINE)
        prefetch(sweep->next + line);
    sweep->next += sweep->row_step;
}

static inline void sweep_rows(struct sweeps *sweeps) {
    sweep_row(&sweeps->input);
    sweep_row(&sweeps->output);
}
