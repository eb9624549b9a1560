/* Counting in pairs, for NEON. It cannot scatter, and summing one-hot bits in vectors this narrow
 * takes more instructions than a table does. So vectors load the pixels and find the flat blocks,
 * and the increments stay scalar. */
#include <arm_neon.h>
#include <stdbool.h>

#include "count.h"

enum { VECTORS = 4, BLOCK = 16 * VECTORS };

static inline bool is_flat(const uint8x16_t block[VECTORS]) {
    const uint8x16_t first = vdupq_laneq_u8(block[0], 0);
    uint8x16_t differences = block[0] ^ first;
    for (size_t n = 1; n < VECTORS; n++)
        differences |= block[n] ^ first;
    return !vgetq_lane_u64((uint64x2_t)vpmaxq_u8(differences, differences), 0);
}

size_t EVFW_TIERED(histogram_tally_pairs)(const uint8_t *pixels, size_t count, uint32_t *counts,
                                          uint8_t *table) {
    const size_t whole = count / BLOCK * BLOCK;
    for (const uint8_t *end = pixels + whole; pixels < end; pixels += BLOCK) {
        uint8x16_t block[VECTORS];
        for (size_t n = 0; n < VECTORS; n++)
            block[n] = vld1q_u8(pixels + 16 * n);
        if (is_flat(block)) {
            counts[block[0][0]] += BLOCK;
            continue;
        }
#pragma GCC unroll 32
        for (size_t i = 0; i < BLOCK / 2; i++) {
            const size_t pair = ((uint16x8_t)block[i / 8])[i % 8];
            const unsigned tally = table[pair] + 1u;
            table[pair] = (uint8_t)tally;
            if (__builtin_expect(tally & 256, 0)) {
                counts[pair & 0xFF] += 256;
                counts[pair >> 8] += 256;
            }
        }
    }
    return whole;
}
