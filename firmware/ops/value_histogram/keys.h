/* The order of a column's values, as that of unsigned integers. -0 equals +0, and infinities and
 * NaNs lie outside the finite values. */
#pragma once

#include <string.h>

#include "common/column/descriptor.h"
#include "common/operation.h"

#define SIGN_BIT 0x80000000u

/* Turns sign and magnitude into two's complement, and back. A branch would often be mispredicted.
 */
static inline uint32_t negate_negative(uint32_t bits) {
    const uint32_t negative = -(bits >> 31);
    return ((bits & ~SIGN_BIT) ^ negative) - negative;
}

static inline uint32_t key_of(enum column_type type, uint32_t bits) {
    if (type == COLUMN_FLOAT32)
        bits = negate_negative(bits);
    return type == COLUMN_UINT32 ? bits : bits ^ SIGN_BIT;
}

static inline float float_of_key(uint32_t key) {
    uint32_t bits = negate_negative(key ^ SIGN_BIT);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline bool key_is_finite(enum column_type type, uint32_t key) {
    return type != COLUMN_FLOAT32 || (key > 0x00800000u && key < 0xFF800000u);
}

/* The host may be rewriting it, so what was checked must not be loaded again. */
static inline uint32_t key_at(enum column_type type, const uint32_t *source) {
    return key_of(type, *(const volatile uint32_t *)source);
}
