/* Counting without counters in memory, at the same speed for every image.
 *
 * Pixels are sorted into four groups by their top two bits. Within a group, a pixel becomes one
 * set bit of a 64-bit word, so the group's 64 bins are the number of words that have each bit set.
 * Carry-save adders reduce sixteen vectors of words to one before any bit is counted. */
#include <immintrin.h>

#include "common/operation.h"
#include "count.h"

enum {
    GROUPS = 4,
    GROUP_BINS = HISTOGRAM_BINS / GROUPS,
    STEP = 128,                      /* pixels in one pass through the adders */
    STEPS_PER_FLUSH = 31,            /* each adds at most 8 to a one-byte total */
    CHUNK = 12 * 1024,               /* the sorted copy stays in the first-level cache */
    GROUP_BYTES = CHUNK + 1024 + 64, /* room to pad, and a different cache set for each group */
};
_Static_assert(GROUPS *GROUP_BYTES <= EVFW_SCRATCH_BYTES, "the groups live in scratch");

static inline void append(uint8_t **end, __mmask64 members, __m512i pixels) {
    /* Merging into `pixels` avoids a false dependency that the zeroing form has on Zen. */
    _mm512_storeu_si512(*end, _mm512_mask_compress_epi8(pixels, members, pixels));
    *end += _mm_popcnt_u64(members);
}

static void sort_into_groups(const uint8_t *pixels, size_t count, uint8_t *ends[GROUPS]) {
    uint8_t *end0 = ends[0], *end1 = ends[1], *end2 = ends[2], *end3 = ends[3];
    for (size_t i = 0; i < count; i += 64) {
        __m512i vector = _mm512_loadu_si512(pixels + i);
        __asm__("" : "+v"(vector)); /* no second load: the four masks must agree */
        __mmask64 bit7 = _mm512_movepi8_mask(vector);
        __mmask64 bit6 = _mm512_movepi8_mask(_mm512_add_epi8(vector, vector));
        append(&end0, _knot_mask64(_kor_mask64(bit7, bit6)), vector);
        append(&end1, _kandn_mask64(bit7, bit6), vector);
        append(&end2, _kandn_mask64(bit6, bit7), vector);
        append(&end3, _kand_mask64(bit7, bit6), vector);
    }
    ends[0] = end0, ends[1] = end1, ends[2] = end2, ends[3] = end3;
}

/* Adds a and b to *sum in every bit position, and returns the carries. */
static inline __m512i carry_save(__m512i *sum, __m512i a, __m512i b) {
    *sum = _mm512_ternarylogic_epi64(*sum, a, b, 0x96);
    return _mm512_ternarylogic_epi64(a, b, *sum, 0xD4);
}

/* A rotation reads only the low six bits of each word, so no pixel needs widening. */
static inline __m512i one_hot(__m512i words, unsigned byte) {
    return _mm512_rolv_epi64(_mm512_set1_epi64(1), _mm512_srli_epi64(words, 8 * byte));
}

struct adders {
    __m512i ones, twos, fours, eights;
};

static inline __m512i add_four(struct adders *sum, __m512i words, unsigned byte) {
    __m512i a = carry_save(&sum->ones, one_hot(words, byte), one_hot(words, byte + 1));
    __m512i b = carry_save(&sum->ones, one_hot(words, byte + 2), one_hot(words, byte + 3));
    return carry_save(&sum->twos, a, b);
}

static inline __m512i add_vector(struct adders *sum, const uint8_t *pixels) {
    __m512i words = _mm512_load_si512(pixels);
    __m512i a = add_four(sum, words, 0);
    return carry_save(&sum->fours, a, add_four(sum, words, 4));
}

/* Byte n of the result is how many of the eight words have bit n set. */
static inline __m512i count_positions(__m512i words) {
    const uint64_t column = 0x3830282018100800, next = 0x0101010101010101;
    const __m512i transpose_bytes = _mm512_setr_epi64(
        column, column + next, column + 2 * next, column + 3 * next, column + 4 * next,
        column + 5 * next, column + 6 * next, column + 7 * next);
    const __m512i transpose_bits = _mm512_set1_epi64((long long)0x8040201008040201);
    __m512i bytes = _mm512_permutexvar_epi8(transpose_bytes, words);
    return _mm512_popcnt_epi8(_mm512_gf2p8affine_epi64_epi8(transpose_bits, bytes, 0));
}

static inline void flush(uint32_t *counts, __m512i totals, unsigned shift) {
    _Alignas(64) uint8_t bytes[GROUP_BINS];
    _mm512_store_si512(bytes, totals);
    for (size_t i = 0; i < GROUP_BINS; i += 16) {
        __m512i wide = _mm512_cvtepu8_epi32(_mm_load_si128((const __m128i *)(bytes + i)));
        wide = _mm512_add_epi32(_mm512_slli_epi32(wide, shift), _mm512_loadu_si512(counts + i));
        _mm512_storeu_si512(counts + i, wide);
    }
}

static void count_group(uint8_t *pixels, size_t count, uint32_t *counts) {
    const __m512i zero = _mm512_setzero_si512();
    size_t padded = evfw_round_up(count, STEP);
    _mm512_storeu_si512(pixels + count, zero);
    _mm512_storeu_si512(pixels + count + 64, zero);
    counts[0] -= (uint32_t)(padded - count);

    struct adders sum = {zero, zero, zero, zero};
    for (size_t i = 0; i < padded;) {
        __m512i sixteens = zero;
        for (size_t end = evfw_min(padded, i + STEPS_PER_FLUSH * STEP); i < end; i += STEP) {
            __m512i a = add_vector(&sum, pixels + i);
            __m512i carries = carry_save(&sum.eights, a, add_vector(&sum, pixels + i + 64));
            sixteens = _mm512_add_epi8(sixteens, count_positions(carries));
        }
        flush(counts, sixteens, 4);
    }
    __m512i rest = count_positions(sum.eights);
    rest = _mm512_add_epi8(_mm512_add_epi8(rest, rest), count_positions(sum.fours));
    rest = _mm512_add_epi8(_mm512_add_epi8(rest, rest), count_positions(sum.twos));
    rest = _mm512_add_epi8(_mm512_add_epi8(rest, rest), count_positions(sum.ones));
    flush(counts, rest, 0);
}

void histogram_count_sliced(const uint8_t *pixels, size_t count, uint32_t *counts, void *scratch) {
    uint8_t (*groups)[GROUP_BYTES] = scratch;
    size_t whole = count / 64 * 64;
    for (size_t done = 0; done < whole; done += CHUNK) {
        uint8_t *ends[GROUPS] = {groups[0], groups[1], groups[2], groups[3]};
        sort_into_groups(pixels + done, evfw_min(CHUNK, whole - done), ends);
        for (size_t group = 0; group < GROUPS; group++)
            if (ends[group] != groups[group])
                count_group(groups[group], (size_t)(ends[group] - groups[group]),
                            counts + group * GROUP_BINS);
    }
    for (size_t i = whole; i < count; i++)
        counts[pixels[i]]++;
}
