/* The arithmetic of row.c in vectors. Each function returns how many columns it has done. */
#pragma once

#include "common/simd/simd.h"
#include "row.h"

enum { COLOUR_LANES = 2 * LANES };
typedef int16_t i16v __attribute__((vector_size(2 * COLOUR_LANES)));

static inline i16v load_luma(const uint8_t *source);
static inline i16v load_chroma(const uint8_t *source); /* each sample fills two lanes */
static inline void store_rgb(uint8_t *destination, i16v r, i16v g, i16v b); /* saturating */
static inline i32v load_u16(const uint16_t *source);
static inline void store_u16(uint16_t *destination, i32v vector);
static inline void store_points(float *destination, f32v x, f32v y, f32v z); /* with SIMOR_NAN */

#if defined(EVFW_NEON)
#include "pixels_neon.h"
#else
#include "pixels_avx2.h"
#endif

/* Multiples of 256 pass through the shift unchanged. Without them, every sum fits in 16 bits:
 * 298 = 256 + 42, 409 = 256 + 153, -208 = -256 + 48 and 516 = 512 + 4. */
static inline size_t colour_vectors(struct simor_row row) {
    /* Volatile, or GCC turns each multiplication into several shifts and additions. */
    static const volatile int16_t weights[] = {42, 153, -100, 48};
    const int16_t y_in_all = weights[0], v_in_r = weights[1];
    const int16_t u_in_g = weights[2], v_in_g = weights[3];
    size_t column = 0;
    for (; column + COLOUR_LANES <= row.width; column += COLOUR_LANES) {
        i16v y = load_luma(row.y + column) - 16;
        i16v u = load_chroma(row.u + column / 2) - 128, v = load_chroma(row.v + column / 2) - 128;
        i16v rest = y_in_all * y + 128;
        i16v r = y + v + ((rest + v_in_r * v) >> 8);
        i16v g = y - v + ((rest + u_in_g * u + v_in_g * v) >> 8);
        i16v b = y + 2 * u + ((rest + 4 * u) >> 8);
        store_rgb(row.rgb + 3 * column, r, g, b);
    }
    return column;
}

/* Two passes: in one, the divisions make too long a chain for a core to overlap its turns. */
static inline size_t project_vectors(struct simor_row row) {
    const size_t end = row.width / LANES * LANES;
    for (size_t column = 0; column < end; column += LANES) {
        /* The second pass's lines arrive while this one divides. */
        for (size_t at = 0; at < 3 * LANES; at += 12)
            __builtin_prefetch(row.xyz + 3 * column + at);
        i32v disparity = load_u16(row.disparity + column), is_unknown = disparity == 0;
        f32v mm = row.bf_times_32 / to_f32(disparity);
        i32v depth = truncate_to_i32(clamp_f32(mm, 0, SIMOR_MAX_MILLIMETRES) + 0.5f);
        store_u16(row.depth + column, depth & ~is_unknown);
        /* An unknown z is infinite so far, and SIMOR_NAN has all of infinity's bits. */
        store_i32(row.z + column, (i32v)(mm / 1000.0f) | (is_unknown & (i32v)splat(SIMOR_NAN)));
    }
    static const float first_columns[] = {0, 1, 2, 3, 4, 5, 6, 7};
    _Static_assert(sizeof(f32v) <= sizeof first_columns, "wider tiers borrow this one");
    f32v columns = load_f32(first_columns);
    for (size_t column = 0; column < end; column += LANES, columns += (float)LANES) {
        f32v z = load_f32(row.z + column);
        store_points(row.xyz + 3 * column, (columns - row.cx) * z * row.inverse_f,
                     row.below_centre * z * row.inverse_f, z);
    }
    return end;
}
