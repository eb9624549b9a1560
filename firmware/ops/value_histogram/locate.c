/* Finds the bins of values: in whole vectors if the tier has them, and the rest one at a time. */
#include "binning.h"
#include "common/simd/simd.h"

#if defined(EVFW_HAS_VECTORS)
/* Vectors do the parts that need no table. The compiler may load a value twice while the host
 * rewrites it, so every index is clamped as it is stored. */
enum { PREFETCH_BYTES = 2048 };

/* The processor's own prefetching pauses while each block is being counted. */
static inline u32v load_ahead(const uint32_t *source) {
    prefetch((uintptr_t)source + PREFETCH_BYTES);
    return (u32v)load_i32(source);
}

static inline u32v selected(const uint32_t *mask, size_t row) {
    return mask ? (u32v)(load_ahead(mask + row) != 0) : splat_u32(UINT32_MAX);
}

/* The contract's expression. `operand` is a float, or an integer's distance from the low bound. */
SPECIALISED u32v exact_bins(const struct binning *binning, bool is_float, u32v operand) {
    const struct division *division = &binning->division;
    const struct f64_pair wide =
        is_float ? widen_f32((f32v)operand) : widen_i32((i32v)(operand ^ SIGN_BIT));
    const double low = is_float ? division->low : -0x1p31, bins = binning->bins;
    const struct f64_pair quotients = {(wide.first - low) * bins / division->width,
                                       (wide.second - low) * bins / division->width};
    return min_u32((u32v)truncate_f64(quotients), splat_u32(binning->bins - 1));
}

/* An estimate is less than one unit from the quotient. So it has the right bin unless its fraction
 * is all zeros or all ones, and only a vector with such a lane is divided. */
SPECIALISED void divide_as(const struct binning *binning, bool is_float, const uint32_t *values,
                           const uint32_t *mask, size_t count, uint32_t *found) {
    const uint32_t bits = binning->division.fraction_bits, doubt = ((1u << bits) - 1) & ~1u;
    const f32v low = splat_f32(is_float ? float_of_key(binning->low) : 0);
    const f32v high = splat_f32(is_float ? float_of_key(binning->low + binning->span) : 0);
    const uint32_t low_integer = key_of(binning->type, binning->low);
    const u32v dropped = splat_u32(binning->bins), shifts = splat_u32(bits);
    for (size_t row = 0; row < count; row += LANES) {
        u32v operand = load_ahead(values + row), counts = selected(mask, row);
        f32v distance;
        if (is_float) {
            counts &= (u32v)(((f32v)operand >= low) & ((f32v)operand <= high));
            distance = (f32v)operand - low;
        } else {
            operand -= low_integer;
            counts &= (u32v)(operand <= binning->span);
            distance = to_f32((i32v)(operand >> 16)) * 65536.0f + to_f32((i32v)(operand & 0xFFFF));
        }
        const f32v scaled = (f32v)((u32v)(distance * binning->division.scale) & counts);
        const u32v estimate = bits ? (u32v)truncate_to_i32(scaled) : splat_u32(0);
        u32v bins = estimate >> shifts;
        if (__builtin_expect(any_i32((((estimate + 1) & doubt) == 0) & (i32v)counts), 0))
            bins = exact_bins(binning, is_float, (operand & counts) | ((u32v)low & ~counts));
        store_i32(found + row, (i32v)min_u32(bins | ~counts, dropped));
    }
}

static inline void divide_vectors(const struct binning *binning, const uint32_t *values,
                                  const uint32_t *mask, size_t count, uint32_t *found) {
    if (binning->type != COLUMN_FLOAT32)
        divide_as(binning, false, values, mask, count, found);
    else if (mask)
        divide_as(binning, true, values, mask, count, found);
    else
        divide_as(binning, true, values, NULL, count, found);
}

static inline u32v cells_of(const struct cells *cells, enum column_type type, u32v keys) {
    keys = min_u32(max_u32(keys, splat_u32(cells->low)), splat_u32(cells->high));
    if (!cells->is_warped)
        return (keys - cells->low) >> cells->shift;
    if (type == COLUMN_FLOAT32) {
        const f32v floats = (f32v)float_key_one_zero_u32(keys ^ SIGN_BIT);
        return (u32v)truncate_to_i32((floats - cells->origin) * cells->scale);
    }
    const f32v distance = to_f32((i32v)((keys - cells->low) >> 1)) + 1.0f;
    return ((u32v)distance - FLOAT_ONE_BITS) >> cells->shift;
}

static inline void find_cells(const struct binning *binning, const uint32_t *values,
                              const uint32_t *mask, size_t count, uint32_t *keys, uint32_t *cells) {
    const uint32_t flip = key_of(binning->type, 0);
    for (size_t row = 0; row < count; row += LANES) {
        const u32v bits = load_ahead(values + row);
        const u32v key =
            (binning->type == COLUMN_FLOAT32 ? float_key_one_zero_u32(bits) : bits) ^ flip;
        const u32v counts = selected(mask, row) & (u32v)(key - binning->low <= binning->span);
        const u32v cell = cells_of(&binning->cells, binning->type, key) | ~counts;
        store_i32(keys + row, (i32v)key);
        store_i32(cells + row, (i32v)min_u32(cell, splat_u32(binning->cells.count)));
    }
}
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
#if defined(EVFW_HAS_VECTORS)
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
