/* One worker's counts. */
#pragma once

#include "locate.h"

struct tally {
    locate_fn *locate;
    const struct binning *binning;
    uint32_t *counts;
    uint32_t *local; /* counters in scratch, or NULL if they do not fit */
    size_t pitch;    /* between their copies; 0 if there is only one */
    uint32_t *found;
};

/* `counts` holds the result once the tally is closed. */
struct tally tally_open(enum evfw_isa isa, const struct binning *binning, uint32_t *counts,
                        struct arena *arena);
void tally_add(const struct tally *tally, const uint32_t *values, const uint32_t *mask,
               size_t count);
void tally_close(const struct tally *tally);
