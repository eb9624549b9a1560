/* The loops over one run. */
#pragma once

#include "column.h"
#include "common/tier.h"

enum { SUM_LANES = 16 };

/* Keys order as their values do. Until a value is seen, least > greatest. */
struct key_range {
    int32_t least, greatest;
};

/* It is its own inverse. */
static inline uint32_t column_key(enum column_type type, uint32_t bits) {
    if (type == COLUMN_FLOAT32)
        return bits ^ (0u - (bits >> 31)) >> 1;
    return type == COLUMN_UINT32 ? bits ^ 0x80000000u : bits;
}

typedef uint32_t column_add_integers_fn(const struct column_run *run);
/* Row r goes to lane r % SUM_LANES. */
typedef void column_add_floats_fn(const struct column_run *run, double lanes[SUM_LANES]);
typedef void column_widen_fn(const struct column_run *run, enum column_type type,
                             struct key_range *range);

EVFW_DECLARE_TIERS(column_add_integers_fn, column_add_integers);
EVFW_DECLARE_TIERS(column_add_floats_fn, column_add_floats);
EVFW_DECLARE_TIERS(column_widen_fn, column_widen);
