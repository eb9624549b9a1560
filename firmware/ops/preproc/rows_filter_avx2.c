/* The antialiasing filters' two passes. The AVX-512 tiers use them too. */
#include <immintrin.h>
#include <string.h>

#include "rows.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

_Static_assert(FILTER_BATCH == 8 && FILTER_STRIP % 16 == 0, "a row to each 32-bit lane");

/* Sums wrap round. In an __m256i, GCC would copy each one on every turn of a loop. */
typedef uint32_t sum_vector __attribute__((vector_size(32)));

static inline __m256i broadcast_pair(const int16_t pair[2]) {
    int32_t both;
    memcpy(&both, pair, sizeof both);
    return _mm256_set1_epi32(both);
}

/* As a 4x4 matrix of 32-bit elements, in each half. */
ALWAYS_INLINE void transpose(__m256i v[4]) {
    __m256i low01 = _mm256_unpacklo_epi32(v[0], v[1]), high01 = _mm256_unpackhi_epi32(v[0], v[1]);
    __m256i low23 = _mm256_unpacklo_epi32(v[2], v[3]), high23 = _mm256_unpackhi_epi32(v[2], v[3]);
    v[0] = _mm256_unpacklo_epi64(low01, low23);
    v[1] = _mm256_unpackhi_epi64(low01, low23);
    v[2] = _mm256_unpacklo_epi64(high01, high23);
    v[3] = _mm256_unpackhi_epi64(high01, high23);
}

/* Makes a vector for each channel of each pair of pixels, with a row's two values in each lane. */
ALWAYS_INLINE void load_pairs(const uint8_t *const batch[FILTER_BATCH], size_t start, size_t end,
                              size_t channels, __m256i *out) {
    /* Every four bytes then hold one pair in their even places, and the next in their odd ones. */
    const __m256i order = _mm256_broadcastsi128_si256(
        channels == 3 ? _mm_setr_epi8(0, 1, 3, 4, 2, 6, 5, 9, 7, 8, 10, 11, 0, 0, 0, 0)
                      : _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15));
    const uint8_t *rows[FILTER_BATCH]; /* a copy, which the stores cannot alias */
    for (size_t n = 0; n < FILTER_BATCH; n++)
        rows[n] = batch[n];
    const size_t quads = channels == 3 ? 3 : 4;
    for (size_t at = start; at < end; at += 4 * quads) {
        __m256i v[4];
        for (size_t n = 0; n < 4; n++) {
            v[n] =
                _mm256_loadu2_m128i((const void *)(rows[n + 4] + at), (const void *)(rows[n] + at));
            if (channels != 2)
                v[n] = _mm256_shuffle_epi8(v[n], order);
        }
        transpose(v);
        for (size_t n = 0; n < quads; n++) {
            *out++ = _mm256_and_si256(v[n], _mm256_set1_epi16(0xFF));
            *out++ = _mm256_srli_epi16(v[n], 8);
        }
    }
}

/* Turns sixteen columns, with a row in each lane, back into rows of bytes. */
ALWAYS_INLINE void store_rows(const __m256i columns[16], uint8_t *out, size_t pitch) {
    const __m256i by_row = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    __m256i v[4];
    for (size_t n = 0; n < 4; n++, columns += 4) {
        __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(columns[0], columns[1]),
                                            _mm256_packs_epi32(columns[2], columns[3]));
        v[n] = _mm256_shuffle_epi8(bytes, by_row);
    }
    transpose(v);
    for (size_t n = 0; n < 4; n++)
        _mm256_storeu2_m128i((void *)(out + (n + 4) * pitch), (void *)(out + n * pitch), v[n]);
}

ALWAYS_INLINE void weigh_pairs(const __m256i *pairs, const struct weight_pair *weights,
                               size_t count, size_t channels, __m256i *out) {
    sum_vector low[3], high[3];
    for (size_t c = 0; c < channels; c++) {
        low[c] = (sum_vector)_mm256_set1_epi32(WEIGHT_HALF);
        high[c] = (sum_vector)_mm256_setzero_si256();
    }
    do {
        __m256i lows = broadcast_pair(weights->low), highs = broadcast_pair(weights->high);
        for (size_t c = 0; c < channels; c++) {
            /* A plain load would be folded into both products, and so be done twice. */
            __m256i pixels = _mm256_lddqu_si256(pairs++);
            low[c] += (sum_vector)_mm256_madd_epi16(pixels, lows);
            high[c] += (sum_vector)_mm256_madd_epi16(pixels, highs);
        }
        weights++;
    } while (--count);
    for (size_t c = 0; c < channels; c++)
        out[c * FILTER_STRIP] = _mm256_srai_epi32((__m256i)(low[c] + (high[c] << 16)), WEIGHT_BITS);
}

ALWAYS_INLINE void filter_pixels(const struct filter_program *program,
                                 const uint8_t *const rows[FILTER_BATCH], size_t ahead,
                                 uint8_t *out, size_t channels) {
    const struct weight_pair *weights = program->weights;
    const size_t pitch = program->channel_pitch;
    __m256i *const transposed = program->transposed;
    __m256i samples[3 * FILTER_STRIP];
    for (size_t strip = 0; strip < program->count; strip += FILTER_STRIP) {
        const struct pair_range *ranges = program->ranges + strip;
        const size_t rest = program->count - strip, first = ranges[0].first;
        const size_t count = rest < FILTER_STRIP ? rest : FILTER_STRIP;
        load_pairs(rows, 2 * channels * first, 2 * channels * ranges[count - 1].end, channels,
                   transposed);
        for (size_t i = 0; i < count; i++) {
            const size_t start = ranges[i].first, pairs = ranges[i].end - start;
            const uint8_t *row = rows[i % FILTER_BATCH];
            for (size_t n = 0; n < (channels + 1) / 2; n++)
                prefetch(row, ahead + 2 * channels * start + 64 * n);
            weigh_pairs(transposed + (start - first) * channels, weights, pairs, channels,
                        samples + i);
            weights += pairs;
        }
        for (size_t c = 0; c < channels; c++) {
            for (size_t i = count; i % 16; i++)
                samples[c * FILTER_STRIP + i] = _mm256_setzero_si256();
            for (size_t i = 0; i < count; i += 16)
                store_rows(samples + c * FILTER_STRIP + i, out + c * pitch + strip + i,
                           channels * pitch);
        }
    }
}

static void filter_across(const struct filter_program *program,
                          const uint8_t *const rows[FILTER_BATCH], size_t ahead, uint8_t *out) {
    if (program->channels == 1)
        filter_pixels(program, rows, ahead, out, 1);
    else if (program->channels == 2)
        filter_pixels(program, rows, ahead, out, 2);
    else
        filter_pixels(program, rows, ahead, out, 3);
}

/* No two weights reach 2 together, so their high parts fit bytes, whose products cannot saturate.
 * Only 16 bits of those products' sum matter. */
static void filter_down(const struct row_blend *blend, int32_t *sums, uint8_t *out, size_t count) {
    const __m256i zero = _mm256_setzero_si256();
    const size_t pairs = blend->pairs;
    __m256i lows[BLEND_ROWS / 2], highs[BLEND_ROWS / 2];
    for (size_t pair = 0; pair < pairs; pair++) {
        __m256i words = broadcast_pair(blend->weights[pair].high);
        highs[pair] = _mm256_packs_epi16(words, words);
        lows[pair] = broadcast_pair(blend->weights[pair].low);
    }
    for (size_t i = 0; i < count; i += 32) {
        __m256i *carried = (void *)(sums + i);
        __m256i low[4], high[2] = {zero, zero};
        for (size_t n = 0; n < 4; n++)
            low[n] = blend->resumes ? carried[n] : _mm256_set1_epi32(WEIGHT_HALF);
        for (size_t pair = 0; pair < pairs; pair++) {
            __m256i upper = _mm256_loadu_si256((const void *)(blend->rows[2 * pair] + i));
            __m256i lower = _mm256_loadu_si256((const void *)(blend->rows[2 * pair + 1] + i));
            __m256i bytes[2] = {_mm256_unpacklo_epi8(upper, lower),
                                _mm256_unpackhi_epi8(upper, lower)};
            for (size_t n = 0; n < 2; n++) {
                __m256i left = _mm256_madd_epi16(_mm256_unpacklo_epi8(bytes[n], zero), lows[pair]);
                __m256i right = _mm256_madd_epi16(_mm256_unpackhi_epi8(bytes[n], zero), lows[pair]);
                low[2 * n] = _mm256_add_epi32(low[2 * n], left);
                low[2 * n + 1] = _mm256_add_epi32(low[2 * n + 1], right);
                high[n] = _mm256_add_epi16(high[n], _mm256_maddubs_epi16(bytes[n], highs[pair]));
            }
        }
        for (size_t n = 0; n < 2; n++) {
            low[2 * n] = _mm256_add_epi32(low[2 * n], _mm256_unpacklo_epi16(zero, high[n]));
            low[2 * n + 1] = _mm256_add_epi32(low[2 * n + 1], _mm256_unpackhi_epi16(zero, high[n]));
        }
        if (!blend->finishes) {
            for (size_t n = 0; n < 4; n++)
                carried[n] = low[n];
            continue;
        }
        for (size_t n = 0; n < 4; n++)
            low[n] = _mm256_srai_epi32(low[n], WEIGHT_BITS);
        _mm256_storeu_si256((void *)(out + i),
                            _mm256_packus_epi16(_mm256_packs_epi32(low[0], low[1]),
                                                _mm256_packs_epi32(low[2], low[3])));
    }
}

void EVFW_TIERED(preproc_override_filters)(struct row_kernels *kernels) {
    kernels->filter_across = filter_across;
    kernels->filter_down = filter_down;
}
