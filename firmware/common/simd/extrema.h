/* Maxima and minima, lane by lane and of a whole vector. With a NaN, those of floats differ among
 * the instruction sets. */
#pragma once

#include <stdbool.h>

#include "groups.h"

static inline f32v max_f32(f32v a, f32v b);
static inline u32v min_u32(u32v a, u32v b);
static inline u32v max_u32(u32v a, u32v b);
static inline float greatest_f32(f32v vector);
static inline uint32_t least_u32(u32v vector);
static inline bool any_lane(i32v mask);
static inline i32v either_is_nan(f32v a, f32v b);
static inline halves16 min_halves(halves16 a, halves16 b); /* unsigned */
static inline uint16_t least_half(halves16 halves);

/* For carrying a position in the low byte, under the value that is compared. */
static inline halves16 to_high_bytes(bytes16 bytes);
static inline halves16 xor_halves(halves16 a, halves16 b);
static inline halves16 add_to_halves(halves16 halves, uint16_t term);

#if defined(EVFW_NEON)
#include "extrema_neon.h"
#else
#include "extrema_x86.h"
#endif
