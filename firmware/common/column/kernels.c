/* Plain loops without branches, which the compiler vectorises for each tier. */
#include "kernels.h"

SPECIALISED uint32_t all_ones_if(bool condition) {
    return 0u - condition;
}

SPECIALISED uint32_t selected(const uint32_t *values, const uint32_t *mask, size_t row) {
    return mask ? values[row] & all_ones_if(mask[row]) : values[row];
}

SPECIALISED uint32_t add_integers(const uint32_t *values, const uint32_t *mask, size_t count) {
    uint32_t sum = 0;
    for (size_t row = 0; row < count; row++)
        sum += selected(values, mask, row);
    return sum;
}

uint32_t EVFW_TIERED(column_add_integers)(const struct column_run *run) {
    return run->mask ? add_integers(run->values, run->mask, run->count)
                     : add_integers(run->values, NULL, run->count);
}

/* A row that is not selected adds +0, which changes no lane: they start at +0, so none is -0. */
SPECIALISED void add_floats(const struct column_run *run, const uint32_t *mask, double *lanes) {
    const uint32_t *values = run->values;
    size_t row = 0, count = run->count;
    for (; row < count && (run->first + row) % COLUMN_SUM_LANES; row++)
        lanes[(run->first + row) % COLUMN_SUM_LANES] += float_of_bits(selected(values, mask, row));
    for (; count - row >= COLUMN_SUM_LANES; row += COLUMN_SUM_LANES)
#pragma GCC unroll 1 /* unrolled first, it would not be vectorised */
        for (size_t lane = 0; lane < COLUMN_SUM_LANES; lane++)
            lanes[lane] += float_of_bits(selected(values, mask, row + lane));
    for (size_t lane = 0; row < count; row++, lane++)
        lanes[lane] += float_of_bits(selected(values, mask, row));
}

void EVFW_TIERED(column_add_floats)(const struct column_run *run, double lanes[COLUMN_SUM_LANES]) {
    if (run->mask)
        add_floats(run, run->mask, lanes);
    else
        add_floats(run, NULL, lanes);
}

SPECIALISED void extend_range(const struct column_run *run, const uint32_t *mask,
                              enum column_type type, struct key_range *range) {
    const uint32_t *values = run->values;
    int32_t least = range->least, greatest = range->greatest;
    for (size_t row = 0, count = run->count; row < count; row++) {
        uint32_t bits = values[row], kept = mask ? all_ones_if(mask[row]) : UINT32_MAX;
        if (type == COLUMN_FLOAT32)
            kept &= all_ones_if((bits & INFINITY_BITS) != INFINITY_BITS);
        uint32_t key = column_key(type, bits) & kept;
        int32_t low = (int32_t)(key | (~kept & 0x7FFFFFFFu));
        int32_t high = (int32_t)(key | (~kept & 0x80000000u));
        least = low < least ? low : least;
        greatest = high > greatest ? high : greatest;
    }
    *range = (struct key_range){least, greatest};
}

SPECIALISED void extend_range_as(const struct column_run *run, enum column_type type,
                                 struct key_range *range) {
    if (run->mask)
        extend_range(run, run->mask, type, range);
    else
        extend_range(run, NULL, type, range);
}

void EVFW_TIERED(column_extend_range)(const struct column_run *run, enum column_type type,
                                      struct key_range *range) {
    if (type == COLUMN_FLOAT32)
        extend_range_as(run, COLUMN_FLOAT32, range);
    else if (type == COLUMN_INT32)
        extend_range_as(run, COLUMN_INT32, range);
    else
        extend_range_as(run, COLUMN_UINT32, range);
}
