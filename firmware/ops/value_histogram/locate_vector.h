/* The parts of locate.c that need no table, for whole vectors. The compiler may load a value twice
 * while the host rewrites it, so every index is clamped as it is stored. */
#pragma once

#include "common/simd/binary64.h"
#include "common/simd/extrema.h"
#include "locate.h"

enum { PREFETCH_BYTES = 2048 };

static inline u32v splat_u32(uint32_t number) {
    return number + (u32v){0};
}

/* The processor's own prefetching pauses while each block is being counted. */
static inline u32v load_ahead(const uint32_t *source) {
    __builtin_prefetch((const void *)((uintptr_t)source + PREFETCH_BYTES));
    return (u32v)load_i32(source);
}

static inline u32v selected(const uint32_t *mask, size_t row) {
    return mask ? (u32v)(load_ahead(mask + row) != 0) : splat_u32(UINT32_MAX);
}

/* The contract's expression. `operand` is a float, or an integer's distance from the low bound. */
SPECIALISED u32v exact_bins(const struct binning *binning, bool is_float, u32v operand) {
    const struct division *division = &binning->division;
    const struct f64_pair wide =
        is_float ? widen_floats((f32v)operand) : widen_integers((i32v)(operand ^ SIGN_BIT));
    const double low = is_float ? division->low : -0x1p31, bins = binning->bins;
    const struct f64_pair quotients = {(wide.first - low) * bins / division->width,
                                       (wide.second - low) * bins / division->width};
    return min_u32((u32v)truncate_pair(quotients), splat_u32(binning->bins - 1));
}

/* An estimate is less than one unit from the quotient. So it has the right bin unless its fraction
 * is all zeros or all ones, and only a vector with such a lane is divided. */
SPECIALISED void divide_as(const struct binning *binning, bool is_float, const uint32_t *values,
                           const uint32_t *mask, size_t count, uint32_t *found) {
    const uint32_t bits = binning->division.fraction_bits, doubt = ((1u << bits) - 1) & ~1u;
    const f32v low = splat(is_float ? float_of_key(binning->low) : 0);
    const f32v high = splat(is_float ? float_of_key(binning->low + binning->span) : 0);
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
        if (__builtin_expect(any_lane((((estimate + 1) & doubt) == 0) & (i32v)counts), 0))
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

static inline u32v negate_negatives(u32v bits) {
    const u32v negative = (u32v)((i32v)bits >> 31);
    return ((bits & ~SIGN_BIT) ^ negative) - negative;
}

static inline u32v cells_of(const struct cells *cells, enum column_type type, u32v keys) {
    keys = min_u32(max_u32(keys, splat_u32(cells->low)), splat_u32(cells->high));
    if (!cells->is_warped)
        return (keys - cells->low) >> cells->shift;
    if (type == COLUMN_FLOAT32) {
        const f32v floats = (f32v)negate_negatives(keys ^ SIGN_BIT);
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
        const u32v key = (binning->type == COLUMN_FLOAT32 ? negate_negatives(bits) : bits) ^ flip;
        const u32v counts = selected(mask, row) & (u32v)(key - binning->low <= binning->span);
        const u32v cell = cells_of(&binning->cells, binning->type, key) | ~counts;
        store_i32(keys + row, (i32v)key);
        store_i32(cells + row, (i32v)min_u32(cell, splat_u32(binning->cells.count)));
    }
}
