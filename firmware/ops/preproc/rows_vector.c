/* The arithmetic row kernels, for any tier that has vectors. rows.c says why each
 * cheaper rounding is exact. */

#include "common/simd/simd.h"
#include "rows.h"

_Static_assert((int)U8_LANES <= (int)ROW_SLACK, "a loop may run this far past its count");

/* Four vectors of AVX2 leave a Zen 3 waiting for its long chains, so it takes eight while a row
 * has them. */
enum { MOST_VECTORS = LANES == 8 ? 8 : 4 };

static inline bool takes_most_vectors(size_t done, size_t count) {
    return MOST_VECTORS > 4 && done + 4 * LANES < count;
}

static void lerp_columns(const uint8_t *pairs, float *const fractions[2], float *out,
                         size_t count) {
    const float *times_8192 = fractions[0], *times_8191 = fractions[1];
#pragma GCC unroll 2
    for (size_t i = 0; i < count; i += LANES) {
        f32v left, step;
        load_u8_pairs_as_f32(pairs + 2 * i, &left, &step);
        struct half_factor fraction = {load_f32(times_8192 + i), load_f32(times_8191 + i)};
        store_f32(out + i, split_half_f32(left + split_product_f32(step, fraction)));
    }
}

/* A subnormal step changes no sample of a quarter or more, so splitting is enough for those. */
SPECIALISED void lerp_vectors(const float *top, const float *bottom, float fraction,
                              bool keeps_subnormals, size_t vectors, f32v *v) {
    const struct half_factor factor = half_factor(splat_f32(fraction * 8192));
    FOR_EACH(n, vectors) v[n] = load_f32(bottom + n * LANES) - load_f32(top + n * LANES);
    if (keeps_subnormals) {
        FOR_EACH(n, vectors) v[n] = split_half_f32(v[n]);
        FOR_EACH(n, vectors) v[n] = round_half_f32(v[n] * fraction);
    } else {
        FOR_EACH(n, vectors) v[n] = split_shrinking_f32(v[n]);
        FOR_EACH(n, vectors) v[n] = split_product_f32(v[n], factor);
    }
    FOR_EACH(n, vectors) v[n] += load_f32(top + n * LANES);
    FOR_EACH(n, vectors) v[n] = split_half_f32(v[n]);
}

SPECIALISED void store_lerped(const float *top, const float *bottom, float fraction,
                              bool keeps_subnormals, size_t vectors, float *out) {
    f32v values[MOST_VECTORS];
    lerp_vectors(top, bottom, fraction, keeps_subnormals, vectors, values);
    FOR_EACH(n, vectors) store_f32(out + n * LANES, values[n]);
}

SPECIALISED void lerp_to_floats(const float *top, const float *bottom, float fraction,
                                bool keeps_subnormals, float *out, size_t count) {
    enum { VECTORS = LANES == 16 ? 2 : 4 };
    size_t i = 0;
    for (; takes_most_vectors(i, count); i += MOST_VECTORS * LANES)
        store_lerped(top + i, bottom + i, fraction, keeps_subnormals, MOST_VECTORS, out + i);
    for (; i < count; i += VECTORS * LANES)
        store_lerped(top + i, bottom + i, fraction, keeps_subnormals, VECTORS, out + i);
}

static void lerp_rows(const float *top, const float *bottom, float fraction, bool are_steps_normal,
                      float *out, size_t count) {
    if (are_steps_normal)
        lerp_to_floats(top, bottom, fraction, false, out, count);
    else
        lerp_to_floats(top, bottom, fraction, true, out, count);
}

/* Samples below a quarter become zero, whatever their steps. */
static void lerp_rows_to_bytes(const float *top, const float *bottom, float fraction, bool rounds,
                               uint8_t *out, size_t count) {
    for (size_t i = 0; i < count; i += U8_LANES) {
        f32v values[4];
        i32v integers[4];
        lerp_vectors(top + i, bottom + i, fraction, false, 4, values);
        FOR_EACH(n, 4) integers[n] = rounds ? round_to_i32(values[n]) : truncate_to_i32(values[n]);
        store_i32_as_u8(out + i, integers);
    }
}

static void cubic(const uint8_t *const quads[4], float *const column_weights[4],
                  const float row_weights[4], float *restrict out, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        f32v sum = {0};
        for (size_t row = 0; row < 4; row++) {
            i32v quad = load_i32(quads[row] + 4 * i);
            for (int tap = 0; tap < 4; tap++)
                sum += to_f32(pick_byte_i32(quad, tap)) *
                       (load_f32(column_weights[tap] + i) * row_weights[row]);
        }
        store_f32(out + i, round_half_f32(clamp_f32(sum, 0, 255)));
    }
}

static void to_bytes(const float *values, bool rounds, uint8_t *out, size_t count) {
    for (size_t i = 0; i < count; i += U8_LANES) {
        i32v integers[4];
        for (size_t n = 0; n < 4; n++) {
            f32v value = load_f32(values + i + n * LANES);
            integers[n] = rounds ? round_to_i32(value) : truncate_to_i32(value);
        }
        store_i32_as_u8(out + i, integers);
    }
}

static void to_floats(const uint8_t *bytes, float *out, size_t count) {
    for (size_t i = 0; i < count; i += LANES)
        store_f32(out + i, to_f32(load_u8_as_i32(bytes + i)));
}

static void yuv_to_rgb(const uint8_t *const yuv[3], const struct color_matrix *matrix,
                       uint8_t *const rgb[3], size_t count) {
    const struct color_matrix m = *matrix;
    const uint8_t *y = yuv[0], *u = yuv[1], *v = yuv[2];
    uint8_t *red = rgb[0], *green = rgb[1], *blue = rgb[2];
    for (size_t i = 0; i < count; i += U8_LANES) {
        i32v r[4], g[4], b[4];
        for (size_t n = 0; n < 4; n++) {
            size_t at = i + n * LANES;
            i32v luma = load_u8_as_i32(y + at) * m.ky + (32768 - m.ky * m.y0);
            i32v cb = load_u8_as_i32(u + at) - 128, cr = load_u8_as_i32(v + at) - 128;
            r[n] = luma + cr * m.r_kv;
            g[n] = luma + cb * m.g_ku + cr * m.g_kv;
            b[n] = luma + cb * m.b_ku;
        }
        store_upper_halves_as_u8(red + i, r);
        store_upper_halves_as_u8(green + i, g);
        store_upper_halves_as_u8(blue + i, b);
    }
}

SPECIALISED void quantize_vectors(const float *values, struct affine a, bool moderate,
                                  size_t vectors, int8_t *out) {
    const struct half_factor multiplier = half_factor(splat_f32(a.multiplier * 8192));
    const struct half_factor quantization = half_factor(splat_f32(a.quantization_multiplier));
    f32v v[MOST_VECTORS];
    FOR_EACH(n, vectors) v[n] = load_f32(values + n * LANES) - a.offset;
    if (moderate) {
        FOR_EACH(n, vectors) v[n] = split_shrinking_f32(v[n]);
        FOR_EACH(n, vectors) v[n] = split_product_f32(v[n], multiplier);
        FOR_EACH(n, vectors) v[n] = split_product_f32(v[n], quantization);
    } else {
        FOR_EACH(n, vectors) v[n] = round_half_f32(split_half_f32(v[n]) * a.multiplier);
        FOR_EACH(n, vectors) {
            v[n] = split_half_f32(clamp_f32(v[n] * a.quantization_multiplier, -512, 512));
        }
    }
    i32v levels[MOST_VECTORS];
    FOR_EACH(n, vectors) levels[n] = round_to_i32(v[n]);
    FOR_EACH(n, vectors / 4) {
        store_i32_as_i8(out + n * U8_LANES, levels + 4 * n, (int16_t)a.zero_point);
    }
}

SPECIALISED void quantize(const float *values, const struct affine *affine, bool moderate,
                          int8_t *out, size_t count) {
    const struct affine a = *affine;
    size_t i = 0;
    for (; moderate && takes_most_vectors(i, count); i += MOST_VECTORS * LANES)
        quantize_vectors(values + i, a, moderate, MOST_VECTORS, out + i);
    for (; i < count; i += U8_LANES)
        quantize_vectors(values + i, a, moderate, 4, out + i);
}

/* With moderate coefficients nothing overflows, and a subnormal product ends as zero anyway. */
static void to_int8(const float *values, const struct affine *affine, void *out, size_t count) {
    float greatest = (256 + fabsf(affine->offset)) * fabsf(affine->multiplier);
    if (greatest < 0x1p15f && affine->quantization_multiplier <= 0x1p12f)
        quantize(values, affine, true, out, count);
    else
        quantize(values, affine, false, out, count);
}

static void to_bfloat16(const float *values, const struct affine *affine, void *out, size_t count) {
    const struct affine a = *affine;
    for (size_t i = 0; i < count; i += 2 * LANES) {
        i32v bits[2];
        for (size_t n = 0; n < 2; n++)
            bits[n] = (i32v)((load_f32(values + i + n * LANES) - a.offset) * a.multiplier);
        store_upper_halves_i32((uint16_t *)out + i, bits);
    }
}

static void to_float16(const float *values, const struct affine *affine, void *out, size_t count) {
    const struct affine a = *affine;
    for (size_t i = 0; i < count; i += LANES)
        store_f32_as_f16((uint16_t *)out + i, (load_f32(values + i) - a.offset) * a.multiplier);
}

void EVFW_TIERED(preproc_override_vector)(struct row_kernels *kernels) {
    kernels->lerp_columns = lerp_columns;
    kernels->lerp_rows = lerp_rows;
    kernels->lerp_rows_to_bytes = lerp_rows_to_bytes;
    kernels->cubic = cubic;
    kernels->to_bytes = to_bytes;
    kernels->to_floats = to_floats;
    kernels->yuv_to_rgb = yuv_to_rgb;
    kernels->convert[INT8] = to_int8;
    kernels->convert[BFLOAT16] = to_bfloat16;
    kernels->convert[FLOAT16] = to_float16;
}
