/* Finds bins one value at a time, for whatever the tier's vectors leave. */
#include "locate.h"

#if defined(__AVX2__) || defined(EVFW_NEON)
#define HAS_VECTORS
#include "locate_vector.h"
#endif

static inline uint32_t divide(const struct binning *binning, enum column_type type, uint32_t key) {
    const struct division *division = &binning->division;
    const double distance =
        type == COLUMN_FLOAT32 ? float_of_key(key) - division->low : key - binning->low;
    return (uint32_t)(int32_t)(distance * binning->bins / division->width);
}

static uint32_t search_edges(const struct binning *binning, uint32_t key) {
    uint32_t bin = 0;
    for (uint32_t left = binning->bins; left > 1; left -= left / 2)
        bin += key >= key_at(binning->type, &binning->edges[bin + left / 2]) ? left / 2 : 0;
    return bin;
}

static inline uint32_t bin_in_cell(const uint32_t *first_bins, const uint32_t *last_keys,
                                   uint32_t cell, uint32_t key) {
    uint32_t bin = first_bins[cell];
    bin += key > last_keys[bin];
    if (__builtin_expect(key > last_keys[bin], 0))
        for (uint32_t left = first_bins[cell + 1] - bin + 1; left > 1; left -= left / 2)
            bin += key > last_keys[bin + left / 2 - 1] ? left / 2 : 0;
    return bin;
}

SPECIALISED uint32_t bin_of(const struct binning *binning, enum method method,
                            enum column_type type, uint32_t key) {
    const struct cells *cells = &binning->cells;
    switch (method) {
    case BY_DIVISION:
        return evfw_min(divide(binning, type, key), binning->bins - 1);
    case BY_LONG_DIVISION:
        return evfw_min((uint64_t)(key - binning->low) * binning->bins / binning->span,
                        binning->bins - 1);
    case BY_CELLS:
        return bin_in_cell(cells->first_bins, cells->last_keys, cell_of(cells, type, key), key);
    default:
        return search_edges(binning, key);
    }
}

SPECIALISED void locate_rows(const struct binning *binning, enum method method,
                             enum column_type type, const uint32_t *values, const uint32_t *mask,
                             size_t row, size_t end, uint32_t *found) {
    for (; row < end; row++) {
        const uint32_t key = key_at(type, &values[row]);
        const bool counts = key - binning->low <= binning->span && (!mask || mask[row]);
        found[row] = counts ? bin_of(binning, method, type, key) : binning->bins;
    }
}

void EVFW_TIERED(value_histogram_locate)(const struct binning *shared, const uint32_t *values,
                                         const uint32_t *mask, size_t count, uint32_t *found) {
    const struct binning binning = *shared; /* which stores to `found` cannot alias */
    size_t row = 0;
#if defined(HAS_VECTORS)
    const size_t whole = count / LANES * LANES;
    if (binning.method == BY_DIVISION) {
        divide_vectors(&binning, values, mask, whole, found);
        row = whole;
    } else if (binning.method == BY_CELLS) {
        uint32_t keys[LOCATE_ROWS];
        find_cells(&binning, values, mask, whole, keys, found);
#pragma GCC unroll 4
        for (; row < whole; row++)
            found[row] = bin_in_cell(binning.cells.first_bins, binning.cells.last_keys, found[row],
                                     keys[row]);
    }
#else
    if (binning.type == COLUMN_FLOAT32 && binning.method == BY_DIVISION) {
        locate_rows(&binning, BY_DIVISION, COLUMN_FLOAT32, values, mask, 0, count, found);
        return;
    }
#endif
    locate_rows(&binning, binning.method, binning.type, values, mask, row, count, found);
}
