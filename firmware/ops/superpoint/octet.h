/* Eight floats: a row of a cell. Every tier does the same operations in the same order. */
#pragma once

#include "common/half.h"

#if defined(__AVX2__)
#include "octet_avx2.h"
#elif defined(EVFW_NEON)
#include "octet_neon.h"
#else
#include "octet_scalar.h"
#endif

static inline octet octet_load(const float *source);
static inline octet octet_load_codes(const int8_t *source);
static inline void octet_store(float *destination, octet x);
static inline octet octet_of(float x);
static inline octet octet_add(octet a, octet b);
static inline octet octet_scale(octet a, float factor);
static inline octet octet_square(octet a);
static inline octet octet_max(octet a, octet b);       /* with a NaN, the tiers differ */
static inline float octet_greatest(octet x);           /* likewise */
static inline float octet_sum(octet x);                /* in the order of join_lanes */
static inline octet octet_keep(octet x, uint8_t bits); /* zero in the other lanes */
static inline uint8_t octet_above(octet a, octet b);   /* a bit for each lane; none for a NaN */
static inline float square_root(float x);              /* correctly rounded, for a normal x > 0 */
