#include "binning.h"

#include <float.h>

enum {
    /* Three float32 roundings move a number below 2^22 by little more than 0.75. */
    ESTIMATE_BITS = 22,
    LEAST_FRACTION_BITS = 7, /* with fewer, too many estimates are in doubt */
    CELLS_PER_BIN = 16,
    MAX_CELLS = 65536,
};

static uint32_t bit_length(uint32_t number) {
    uint32_t length = 0;
    for (; number; number >>= 1)
        length++;
    return length;
}

static bool is_normal_float(double number) {
    return number >= FLT_MIN && number <= FLT_MAX;
}

bool binning_of_domain(struct binning *binning, enum column_type type, uint32_t bins,
                       const uint32_t domain[2]) {
    const uint32_t low = key_at(type, &domain[0]), high = key_at(type, &domain[1]);
    if (!key_is_finite(type, low) || !key_is_finite(type, high) || high < low)
        return false;
    *binning = (struct binning){BY_DIVISION, type, bins, low, high - low, .division = {0}};
    struct division *division = &binning->division;
    if (type == COLUMN_FLOAT32) {
        division->low = float_of_key(low);
        division->width = float_of_key(high) - division->low;
    } else {
        division->width = binning->span;
        /* Below this, products are exact and no quotient rounds up to a whole number. */
        if ((uint64_t)binning->span * bins >> 53)
            binning->method = BY_LONG_DIVISION;
    }
    if (low == high) {
        division->width = 1; /* every distance is 0 */
        return true;
    }
    const uint32_t whole_bits = bit_length(bins - 1);
    if (whole_bits + LEAST_FRACTION_BITS <= ESTIMATE_BITS) {
        const uint32_t fraction_bits = ESTIMATE_BITS - whole_bits;
        const double scale = (bins << fraction_bits) / division->width;
        if (is_normal_float(scale) && is_normal_float(division->width))
            division->fraction_bits = fraction_bits, division->scale = (float)scale;
    }
    return true;
}

/* Checks the edges, and keeps each bin's last key if there is a place for them. */
static bool read_edges(struct binning *binning, const uint32_t *edges, uint32_t *last_keys) {
    uint32_t previous = binning->low = key_at(binning->type, edges);
    for (size_t bin = 0; bin < binning->bins; bin++) {
        const uint32_t key = key_at(binning->type, &edges[bin + 1]);
        if (key <= previous)
            return false;
        if (last_keys)
            last_keys[bin] = key - 1;
        previous = key;
    }
    binning->span = previous - binning->low;
    return key_is_finite(binning->type, binning->low) && key_is_finite(binning->type, previous);
}

/* Makes the cut as fine as its cells allow. Returns false if float32 cannot express it. */
static bool fit(struct cells *cells, enum column_type type) {
    if (cells->is_warped && type == COLUMN_FLOAT32) {
        cells->origin = float_of_key(cells->low);
        const double width = (double)float_of_key(cells->high) - cells->origin;
        if (!is_normal_float(width) || !is_normal_float((cells->count - 1) / width))
            return false;
        cells->scale = (float)((cells->count - 1) / width);
        return true;
    }
    cells->shift = 0;
    while (cell_of(cells, type, cells->high) >= cells->count)
        cells->shift++;
    return true;
}

static uint32_t crowded_edges(const struct cells *cells, enum column_type type, uint32_t bins) {
    uint32_t crowded = 0, previous = UINT32_MAX;
    for (size_t bin = 0; bin + 1 < bins; bin++) {
        const uint32_t cell = cell_of(cells, type, cells->last_keys[bin] + 1);
        crowded += cell == previous;
        previous = cell;
    }
    return crowded;
}

static struct cells best_cut(enum column_type type, uint32_t bins, const uint32_t *last_keys) {
    struct cells plain = {.count = evfw_min(CELLS_PER_BIN * bins, MAX_CELLS),
                          .last_keys = last_keys};
    /* The outer edges are often far away, to catch everything. */
    if (bins > 1)
        plain.low = last_keys[0] + 1, plain.high = last_keys[bins - 2] + 1;
    struct cells warped = plain;
    warped.is_warped = true;
    fit(&plain, type);
    const uint32_t crowded = crowded_edges(&plain, type, bins);
    if (crowded && fit(&warped, type) && crowded_edges(&warped, type, bins) < crowded)
        return warped;
    return plain;
}

bool binning_of_edges(struct binning *binning, enum column_type type, uint32_t bins,
                      const uint32_t *edges, struct arena *arena) {
    *binning = (struct binning){BY_SEARCH, type, bins, .edges = edges};
    if (bins > VALUE_HISTOGRAM_MAX_LOCAL_BINS)
        return read_edges(binning, edges, NULL);

    uint32_t *last_keys = arena_take(arena, (bins + 1) * sizeof *last_keys);
    if (!read_edges(binning, edges, last_keys))
        return false;
    last_keys[bins - 1] = last_keys[bins] = UINT32_MAX;

    struct cells cells = best_cut(type, bins, last_keys);
    uint32_t *first_bins = arena_take(arena, (cells.count + 1) * sizeof *first_bins);
    uint32_t cell = 0;
    for (uint32_t bin = 0; bin < bins; bin++) {
        const uint32_t last_cell =
            bin + 1 < bins ? cell_of(&cells, type, last_keys[bin] + 1) : cells.count - 1;
        while (cell <= last_cell)
            first_bins[cell++] = bin;
    }
    first_bins[cells.count] = bins;
    cells.first_bins = first_bins;
    binning->method = BY_CELLS, binning->cells = cells;
    return true;
}
