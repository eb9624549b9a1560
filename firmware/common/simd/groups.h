/* Sixteen elements at a time, whatever the width of this tier's vectors: that is the MLA's block of
 * channels, and the width of a byte shuffle. */
#pragma once

#include "simd.h"

enum { GROUP = 16, PARTS = GROUP / LANES };

typedef uint8_t bytes16 __attribute__((vector_size(GROUP)));

#if defined(EVFW_NEON)
typedef uint16x8x2_t halves16;
#else
typedef __m256i halves16;
#endif

static inline bytes16 load_bytes16(const uint8_t *source) {
    bytes16 bytes;
    memcpy(&bytes, source, sizeof bytes);
    return bytes;
}

static inline void store_bytes16(uint8_t *destination, bytes16 bytes) {
    memcpy(destination, &bytes, sizeof bytes);
}

static inline halves16 load_halves16(const uint8_t *source);
static inline void store_halves16(uint8_t *destination, halves16 halves);
static inline bytes16 shuffle_bytes16(bytes16 bytes, bytes16 indices); /* each below 16 */
static inline halves16 join_planes(bytes16 low, bytes16 high);
static inline void split_planes(halves16 halves, bytes16 *low, bytes16 *high);
static inline void widen_bfloat16(halves16 halves, f32v parts[PARTS]);
static inline void widen_float16(halves16 halves, f32v parts[PARTS]);
static inline void widen_int8(const uint8_t *source, i32v parts[PARTS]);
static inline halves16 keep_upper_halves(const i32v parts[PARTS]);
static inline bytes16 saturate_to_int8(const i32v parts[PARTS]);

#if defined(EVFW_NEON)
#include "groups_neon.h"
#else
#include "groups_x86.h"
#endif
