/* Portable counting. Neighbouring pixels are alike, and an increment must wait for the last one
 * to the same counter, so each method spreads them over more counters than there are bins. */
#include "count.h"
#include "common/operation.h"

/* Below these sizes, clearing and summing the counters costs more than they save. */
enum { LEAST_FOR_BANKS = 1024, LEAST_FOR_SAMPLES = 16 * 1024, LEAST_FOR_PAIRS = 64 * 1024 };

enum { BANKS = 8, BLOCK = 32 };

typedef uint8_t pair_table[HISTOGRAM_BINS][HISTOGRAM_BINS];
_Static_assert(sizeof(pair_table) <= EVFW_SCRATCH_BYTES, "the table lives in scratch");

static size_t count_in_banks(const uint8_t *pixels, size_t count, uint32_t *counts, void *scratch) {
    uint32_t (*banks)[HISTOGRAM_BINS] = memset(scratch, 0, BANKS * sizeof *banks);
    size_t done = 0;
    for (; done + BANKS <= count; done += BANKS)
        for (size_t bank = 0; bank < BANKS; bank++)
            banks[bank][pixels[done + bank]]++;
    for (size_t bank = 0; bank < BANKS; bank++)
        for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
            counts[bin] += banks[bank][bin];
    return done;
}

static void sum_pairs(pair_table table, uint32_t *counts) {
    uint16_t columns[HISTOGRAM_BINS] = {0};
    for (size_t row = 0; row < HISTOGRAM_BINS; row++) {
        uint16_t total = 0;
        for (size_t column = 0; column < HISTOGRAM_BINS; column++) {
            total += table[row][column];
            columns[column] += table[row][column];
        }
        counts[row] += total;
    }
    for (size_t column = 0; column < HISTOGRAM_BINS; column++)
        counts[column] += columns[column];
}

#if defined(EVFW_NEON)
#include <arm_neon.h>

/* NEON cannot scatter, and summing one-hot bits in vectors this narrow takes more instructions than
 * a table does. So vectors load the pixels and find the flat blocks, and the increments stay
 * scalar. */
enum { VECTORS = 4, NEON_BLOCK = 16 * VECTORS };

static inline bool is_flat(const uint8x16_t block[VECTORS]) {
    const uint8x16_t first = vdupq_laneq_u8(block[0], 0);
    uint8x16_t differences = block[0] ^ first;
    for (size_t n = 1; n < VECTORS; n++)
        differences |= block[n] ^ first;
    return !vgetq_lane_u64((uint64x2_t)vpmaxq_u8(differences, differences), 0);
}

/* Adds whole blocks to the table of pairs, and returns how many pixels that was. Flat blocks, and
 * what overflows the table, go to `counts`. */
static size_t tally_pairs(const uint8_t *pixels, size_t count, uint32_t *counts, uint8_t *table) {
    const size_t whole = count / NEON_BLOCK * NEON_BLOCK;
    for (const uint8_t *end = pixels + whole; pixels < end; pixels += NEON_BLOCK) {
        uint8x16_t block[VECTORS];
        for (size_t n = 0; n < VECTORS; n++)
            block[n] = vld1q_u8(pixels + 16 * n);
        if (is_flat(block)) {
            counts[block[0][0]] += NEON_BLOCK;
            continue;
        }
#pragma GCC unroll 32
        for (size_t i = 0; i < NEON_BLOCK / 2; i++) {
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
#endif

/* One increment counts two pixels. One-byte counters keep the table near the first-level cache. */
static size_t count_in_pairs(const uint8_t *pixels, size_t count, uint32_t *counts, void *scratch) {
    uint8_t *table = memset(scratch, 0, sizeof(pair_table));
    size_t done = 0;
#if defined(EVFW_NEON)
    done = tally_pairs(pixels, count, counts, table);
#endif
    for (; done + BLOCK <= count; done += BLOCK) {
        uint64_t words[BLOCK / 8];
        memcpy(words, pixels + done, BLOCK);
        uint64_t flat = (words[0] & 0xFF) * 0x0101010101010101u;
        if (!((words[0] ^ flat) | (words[1] ^ flat) | (words[2] ^ flat) | (words[3] ^ flat))) {
            counts[flat & 0xFF] += BLOCK;
            continue;
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < BLOCK / 2; i++) {
            uint16_t pair = (uint16_t)(words[i / 4] >> (i % 4 * 16));
            if (__builtin_expect(++table[pair] == 0, 0)) {
                counts[pair & 0xFF] += 256;
                counts[pair >> 8] += 256;
            }
        }
    }
    sum_pairs(scratch, counts);
    return done;
}

void EVFW_TIERED(histogram_count)(const uint8_t *pixels, size_t count, uint32_t *counts,
                                  void *scratch) {
#if defined(__AVX512VBMI2__)
    if (count >= LEAST_FOR_BANKS) {
        histogram_count_sliced(pixels, count, counts, scratch);
        return;
    }
#elif defined(__AVX2__)
    if (count >= LEAST_FOR_SAMPLES) {
        EVFW_TIERED(histogram_count_sampled)(pixels, count, counts, scratch);
        return;
    }
#endif
    size_t done = 0;
    if (count >= LEAST_FOR_PAIRS)
        done = count_in_pairs(pixels, count, counts, scratch);
    else if (count >= LEAST_FOR_BANKS)
        done = count_in_banks(pixels, count, counts, scratch);
    for (; done < count; done++)
        counts[pixels[done]]++;
}
