/* A candidate, as a key for the heap. */
#pragma once

#include "common/half.h"
#include "common/head/heap.h"
#include "screen.h"

/* The greater is the better: a score, then the earlier anchor, then the lower class. */
typedef uint64_t candidate;

enum { CLASS_BITS = 9 };

static inline candidate candidate_of(float score, uint32_t anchor, uint32_t class) {
    const uint32_t key = (uint32_t)float_key(float_bits(score)) ^ 1u << 31;
    return (candidate)key << 32 | ~(anchor << CLASS_BITS | class);
}

static inline float candidate_score(candidate one) {
    return float_of_key((int32_t)((uint32_t)(one >> 32) ^ 1u << 31));
}

static inline uint32_t candidate_anchor(candidate one) {
    return ~(uint32_t)one >> CLASS_BITS;
}

static inline uint32_t candidate_class(candidate one) {
    return ~(uint32_t)one & ((1u << CLASS_BITS) - 1);
}
