/* The SIMD primitives, over which a kernel is written once for every tier.
 *
 * Arithmetic uses the compiler's vector operators. This file declares what those cannot express
 * well, and each instruction set's header defines it. A name is a verb and then a type: `f32` means
 * f32v, which is as wide as this tier's registers, and `f32x8` has eight lanes on every tier. A
 * load or store with `as` in its name converts. */
#pragma once

#include "common/floats.h"
#include "common/tier.h"

#if defined(__AVX512F__)
#include <immintrin.h>
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#include <immintrin.h>
#define VECTOR_BYTES 32
#elif defined(EVFW_NEON)
#include <arm_neon.h>
#define VECTOR_BYTES 16
#endif

#if defined(EVFW_HAS_VECTORS)
enum { LANES = VECTOR_BYTES / 4, I16_LANES = VECTOR_BYTES / 2, U8_LANES = VECTOR_BYTES };
typedef float f32v __attribute__((vector_size(VECTOR_BYTES)));
typedef double f64v __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t i32v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t u32v __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t i16v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t u16v __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t i8v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t u8v __attribute__((vector_size(VECTOR_BYTES)));
#else
enum { LANES = 1, U8_LANES = 1 };
typedef float f32v;
typedef uint8_t u8v;
#endif

/* ---- Every tier ---- */

static inline f32v load_f32(const float *source) {
    f32v vector;
    memcpy(&vector, source, sizeof vector);
    return vector;
}

static inline void store_f32(float *destination, f32v vector) {
    memcpy(destination, &vector, sizeof vector);
}

static inline f32v splat_f32(float x) {
    return x - (f32v){0};
}

static inline f32v max_f32(f32v a, f32v b);    /* with a NaN, the tiers differ */
static inline float greatest_f32(f32v vector); /* likewise */

/* ---- The base tiers: scalar, AVX2 and NEON ---- */
#if !defined(__AVX512F__)

/* Some lanes of a u8v: one bit of every BITS_PER_LANE, from the lowest lane. */
#if defined(EVFW_NEON)
typedef uint64_t lane_set;
enum { BITS_PER_LANE = 4 };
#else
typedef uint32_t lane_set;
enum { BITS_PER_LANE = 1 };
#endif

/* Through memcpy, GCC would move some of NEON's vectors in integer registers. */
typedef u8v unaligned_u8v __attribute__((aligned(1)));
typedef f32v unaligned_f32v __attribute__((aligned(4)));

static inline void store_u8(uint8_t *destination, u8v vector) {
    *(unaligned_u8v *)destination = vector;
}

static inline u8v splat_u8(uint8_t x) {
    return x + (u8v){0};
}

static inline u8v load_u8(const uint8_t *source);
static inline u8v min_u8(u8v a, u8v b);
static inline u8v max_u8(u8v a, u8v b);
static inline u8v subtract_saturating_u8(u8v a, u8v b);
static inline lane_set above_u8(u8v a, u8v b);
static inline uint32_t first_lane(lane_set lanes); /* which must not be empty */

/* Eight floats, for a kernel whose sums must be added in one order on every tier. */
enum { F32X8_PARTS = 8 / LANES };
typedef struct {
    f32v parts[F32X8_PARTS];
} f32x8;

static inline f32x8 load_f32x8(const float *source) {
    f32x8 x;
    for (int i = 0; i < F32X8_PARTS; i++)
        x.parts[i] = ((const unaligned_f32v *)source)[i];
    return x;
}

static inline void store_f32x8(float *destination, f32x8 x) {
    for (int i = 0; i < F32X8_PARTS; i++)
        ((unaligned_f32v *)destination)[i] = x.parts[i];
}

static inline f32x8 splat_f32x8(float value) {
    f32x8 x;
    for (int i = 0; i < F32X8_PARTS; i++)
        x.parts[i] = splat_f32(value);
    return x;
}

static inline f32x8 add_f32x8(f32x8 a, f32x8 b) {
    for (int i = 0; i < F32X8_PARTS; i++)
        a.parts[i] += b.parts[i];
    return a;
}

static inline f32x8 scale_f32x8(f32x8 x, float factor) {
    for (int i = 0; i < F32X8_PARTS; i++)
        x.parts[i] *= factor;
    return x;
}

static inline f32x8 square_f32x8(f32x8 x) {
    for (int i = 0; i < F32X8_PARTS; i++)
        x.parts[i] *= x.parts[i];
    return x;
}

static inline f32x8 max_f32x8(f32x8 a, f32x8 b) {
    for (int i = 0; i < F32X8_PARTS; i++)
        a.parts[i] = max_f32(a.parts[i], b.parts[i]);
    return a;
}

static inline float greatest_f32x8(f32x8 x) {
    f32v greatest = x.parts[0];
    for (int i = 1; i < F32X8_PARTS; i++)
        greatest = max_f32(greatest, x.parts[i]);
    return greatest_f32(greatest);
}

static inline float sum_f32x8(f32x8 x);                /* in the order of join_lanes */
static inline f32x8 keep_f32x8(f32x8 x, uint8_t bits); /* zero in the other lanes */
static inline uint8_t above_f32x8(f32x8 a, f32x8 b);   /* a bit for each lane; none for a NaN */
static inline float square_root(float x);              /* correctly rounded, for a normal x > 0 */
#endif

/* ---- Every tier with vectors ---- */
#if defined(EVFW_HAS_VECTORS)

static inline i32v load_i32(const void *source) {
    i32v vector;
    memcpy(&vector, source, sizeof vector);
    return vector;
}

static inline void store_i32(void *destination, i32v vector) {
    memcpy(destination, &vector, sizeof vector);
}

static inline u32v splat_u32(uint32_t x) {
    return x + (u32v){0};
}

static inline f32v to_f32(i32v vector) {
    return __builtin_convertvector(vector, f32v);
}

static inline i32v truncate_to_i32(f32v vector) {
    return __builtin_convertvector(vector, i32v);
}

static inline i32v round_to_i32(f32v vector); /* ties to even */
static inline i32v load_u8_as_i32(const uint8_t *source);
static inline void load_u8_pairs_as_f32(const uint8_t *source, f32v *firsts,
                                        f32v *steps); /* b - a */
static inline void store_f32_as_f16(void *destination, f32v vector);
static inline void store_i32_as_u8(void *destination, const i32v vectors[4]); /* saturating */
/* Adds `term` to each lane, and saturates. */
static inline void store_i32_as_i8(void *destination, const i32v vectors[4], int16_t term);
static inline void store_upper_halves_i32(void *destination, const i32v vectors[2]);
static inline void store_upper_halves_as_u8(void *destination,
                                            const i32v vectors[4]); /* saturating */
static inline f32v multiply_subtract_f32(f32v a, f32v b, f32v c);   /* a * b - c, fused */
static inline f32v round_half_f32(f32v vector);                     /* to binary16, for any value */
static inline f32v clamp_f32(f32v vector, float low, float high);
static inline i32v either_nan_f32(f32v a, f32v b);
static inline i32v pick_byte_i32(i32v vector, int byte);
static inline bool any_i32(i32v mask);
static inline u32v min_u32(u32v a, u32v b);
static inline u32v max_u32(u32v a, u32v b);
static inline uint32_t least_u32(u32v vector);

/* float_key() and float_key_one_zero() of floats.h, for each lane. An i16v holds bfloat16s. */
static inline i32v float_key_i32(i32v bits) {
    return bits ^ (bits >> 31 & INT32_MAX);
}

static inline i16v float_key_i16(i16v bits) {
    return bits ^ (bits >> 15 & INT16_MAX);
}

static inline u32v float_key_one_zero_u32(u32v bits) {
    const u32v negative = (u32v)((i32v)bits >> 31);
    return ((bits & ~SIGN_BIT) ^ negative) - negative;
}

/* split_half() of floats.h, with its limits, in two operations. Rounding 8191x discards what lies
 * below x's eleventh bit, and 8192x less that is exact: the fused step never rounds. */
static inline f32v split_half_f32(f32v x) {
    return multiply_subtract_f32(x, splat_f32(8192), x * 8191.0f);
}

/* split_half_f32(x) / 8192. Its second operation is a subtraction, which leaves the multipliers
 * free on a CPU that has separate adders. */
static inline f32v split_shrinking_f32(f32v x) {
    return x - x * (8191.0f / 8192);
}

/* A binary16 factor, scaled so that multiplying by it and splitting are still two operations. */
struct half_factor {
    f32v times_8192, times_8191; /* both exact */
};

static inline struct half_factor half_factor(f32v factor) {
    return (struct half_factor){factor * 8192.0f, factor * 8191.0f};
}

/* split_half_f32(x * factor), for an x of at most thirteen bits. */
static inline f32v split_product_f32(f32v x, struct half_factor factor) {
    return multiply_subtract_f32(x, factor.times_8192, x * factor.times_8191);
}

/* A vector's lanes in binary64. The compiler would keep one vector of twice the size in memory. */
struct f64_pair {
    f64v first, second;
};

static inline struct f64_pair widen_f32(f32v vector);
static inline struct f64_pair widen_i32(i32v vector);
static inline i32v truncate_f64(struct f64_pair pair);

/* A group is sixteen elements: the MLA's block of channels, and the width of a byte shuffle. In
 * 32-bit lanes it takes PARTS vectors. */
enum { GROUP = 16, PARTS = GROUP / LANES };
typedef uint8_t u8x16 __attribute__((vector_size(GROUP)));
#if defined(EVFW_NEON)
typedef uint16x8x2_t u16x16;
#else
typedef __m256i u16x16;
#endif

static const u8x16 LANE_NUMBERS = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

static inline u8x16 load_u8x16(const uint8_t *source) {
    u8x16 bytes;
    memcpy(&bytes, source, sizeof bytes);
    return bytes;
}

static inline void store_u8x16(uint8_t *destination, u8x16 bytes) {
    memcpy(destination, &bytes, sizeof bytes);
}

static inline u8x16 shuffle_u8x16(u8x16 bytes, u8x16 indices); /* each below 16 */
static inline u16x16 load_u16x16(const uint8_t *source);
static inline void store_u16x16(uint8_t *destination, u16x16 halves);
static inline u16x16 join_u16x16(u8x16 low, u8x16 high);
static inline void split_u16x16(u16x16 halves, u8x16 *low, u8x16 *high);
static inline u16x16 high_bytes_u16x16(u8x16 bytes); /* joined with low bytes of zero */
static inline u16x16 xor_u16x16(u16x16 a, u16x16 b);
static inline u16x16 add_u16x16(u16x16 halves, uint16_t term);
static inline u16x16 min_u16x16(u16x16 a, u16x16 b);
static inline uint16_t least_u16x16(u16x16 halves);
static inline void widen_bf16x16(u16x16 halves, f32v parts[PARTS]);
static inline void widen_f16x16(u16x16 halves, f32v parts[PARTS]);
static inline void widen_i8x16(const uint8_t *source, i32v parts[PARTS]);
static inline u16x16 upper_halves_u16x16(const i32v parts[PARTS]);
static inline u8x16 narrow_i8x16(const i32v parts[PARTS]); /* saturating */
#endif

/* ---- The base tiers with vectors: AVX2 and NEON ---- */
#if defined(EVFW_HAS_VECTORS) && !defined(__AVX512F__)

static inline i16v load_i16(const int16_t *source) {
    return (i16v)load_i32(source);
}

static inline void store_i16(void *destination, i16v vector) {
    memcpy(destination, &vector, sizeof vector);
}

static inline lane_set lanes_of_i8(i8v mask); /* those in which a comparison held */
static inline f32x8 load_i8_as_f32x8(const int8_t *source);
static inline i16v load_u8_as_i16(const uint8_t *source);
static inline i16v load_u8_twice_as_i16(const uint8_t *source); /* each byte fills two lanes */
static inline i32v load_u16_as_i32(const uint16_t *source);
static inline void store_i32_as_u16(uint16_t *destination, i32v vector); /* which must fit */
/* These two interleave their vectors. The first saturates. */
static inline void store_three_i16_as_u8(uint8_t *destination, i16v r, i16v g, i16v b);
static inline void store_three_f32(float *destination, f32v x, f32v y, f32v z);
static inline f32v positive_nans_f32(f32v vector); /* for the NaNs that arithmetic makes */
static inline i16v multiply_q15_i16(i16v vector, int16_t factor); /* over 2^15, rounding half up */
static inline i32v add_products_i16(i32v sums, i16v a, i16v b);   /* each lane gains two of them */
static inline int64_t sum_i32(i32v vector);
/* Lane i is bytes 2i..2i+2, weighted 1 2 1. It reads bytes 0..2*I16_LANES. */
static inline i16v load_binomials_i16(const uint8_t *source);
/* Lane i is BLEND_SIGN * (source[i] * (128 - weight) + source[i + 1] * weight). */
static inline i16v load_blends_i16(const uint8_t *source, int32_t weight);
/* The headers also define BLEND_SIGN, and shift_rounding_i16(vector, bits), which rounds half up.
 * That is a macro, because NEON needs a literal `bits`. */
#endif

#if defined(__AVX512F__)
#include "avx512.h"
#elif defined(__AVX2__)
#include "avx2.h"
#elif defined(EVFW_NEON)
#include "neon.h"
#else
#include "scalar.h"
#endif
