/* This tier's vectors. Arithmetic uses the compiler's vector operators; each instruction set's
 * header supplies the few operations that those cannot express well. */
#pragma once

#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(EVFW_NEON)
enum { LANES = 4 };
#else
enum { LANES = 8 };
#endif

typedef float f32v __attribute__((vector_size(4 * LANES)));
typedef int32_t i32v __attribute__((vector_size(4 * LANES)));
typedef uint32_t u32v __attribute__((vector_size(4 * LANES)));

static inline f32v load_f32(const float *source) {
    f32v vector;
    memcpy(&vector, source, sizeof vector);
    return vector;
}

static inline i32v load_i32(const void *source) {
    i32v vector;
    memcpy(&vector, source, sizeof vector);
    return vector;
}

static inline void store_f32(float *destination, f32v vector) {
    memcpy(destination, &vector, sizeof vector);
}

static inline void store_i32(void *destination, i32v vector) {
    memcpy(destination, &vector, sizeof vector);
}

static inline f32v to_f32(i32v vector) {
    return __builtin_convertvector(vector, f32v);
}

static inline i32v truncate_to_i32(f32v vector) {
    return __builtin_convertvector(vector, i32v);
}

static inline i32v load_u8(const uint8_t *source);
static inline void load_pairs(const uint8_t *source, f32v *firsts, f32v *steps); /* b - a */
static inline f32v multiply_subtract(f32v a, f32v b, f32v c); /* a * b - c, fused */
static inline i32v byte_of_lanes(i32v vector, int byte);
static inline i32v dot_bytes(i32v bytes, i32v small_weights); /* of each lane's four */
static inline i32v round_to_i32(f32v vector);                 /* ties to even */
static inline f32v round_halves(f32v vector);                 /* to binary16, for any value */
static inline f32v clamp_f32(f32v vector, float low, float high);
static inline void store_halves(void *destination, f32v vector);
static inline void store_upper_halves(void *destination, const i32v vectors[2]);
static inline void store_saturated_u8(void *destination, const i32v vectors[4]);
static inline void store_whole_parts(void *destination, const i32v vectors[4]); /* 16.16 to u8 */
static inline void store_saturated_i8(void *destination, const i32v vectors[4]);

#if defined(__AVX512F__)
#include "avx512.h"
#elif defined(EVFW_NEON)
#include "neon.h"
#else
#include "avx2.h"
#endif

static inline f32v splat(float x) {
    return x - (f32v){0};
}

/* split_half() of half.h, with its limits, in two operations. Rounding 8191x discards what lies
 * below x's eleventh bit, and 8192x less that is exact: the fused step never rounds. */
static inline f32v split_halves(f32v x) {
    return multiply_subtract(x, splat(8192), x * 8191.0f);
}

/* A binary16 factor, scaled so that multiplying by it and splitting are still two operations. */
struct half_factor {
    f32v times_8192, times_8191; /* both exact */
};

static inline struct half_factor half_factor(f32v factor) {
    return (struct half_factor){factor * 8192.0f, factor * 8191.0f};
}

/* split_halves(x * factor), for an x of at most thirteen bits. */
static inline f32v split_product(f32v x, struct half_factor factor) {
    return multiply_subtract(x, factor.times_8192, x * factor.times_8191);
}
