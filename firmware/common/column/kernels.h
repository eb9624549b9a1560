/* The loops over one run. */
#pragma once

#include "column.h"
#include "common/floats.h"
#include "common/tier.h"

enum { COLUMN_SUM_LANES = 16 };

/* Keys order as their values do. Until a value is seen, least > greatest. */
struct key_range {
    int32_t least, greatest;
};

/* Turns a value's bits into its key, and back again. */
static inline uint32_t column_key(enum column_type type, uint32_t bits) {
    if (type == COLUMN_FLOAT32)
        return (uint32_t)float_key(bits);
    return type == COLUMN_UINT32 ? bits ^ SIGN_BIT : bits;
}

typedef uint32_t column_add_integers_fn(const struct column_run *run);
/* Row r goes to lane r % COLUMN_SUM_LANES. */
typedef void column_add_floats_fn(const struct column_run *run, double lanes[COLUMN_SUM_LANES]);
typedef void column_extend_range_fn(const struct column_run *run, enum column_type type,
                                    struct key_range *range);

EVFW_ALL_TIERS(column_add_integers_fn, column_add_integers);
EVFW_ALL_TIERS(column_add_floats_fn, column_add_floats);
EVFW_ALL_TIERS(column_extend_range_fn, column_extend_range);
