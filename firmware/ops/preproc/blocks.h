/* Plans the pass across for a tier that has `filter_blocks`. */
#pragma once

#include "common/arena.h"
#include "rows.h"

/* Rearranges a filter whose input rows have `row_bytes`. The result has no blocks if the taps lie
 * too far apart, or if the arena has no room. */
struct block_program blocks_plan(const struct filter_program *filter, size_t row_bytes,
                                 struct arena *arena);
