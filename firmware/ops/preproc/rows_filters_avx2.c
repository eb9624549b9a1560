/* The antialiasing filters' two passes. AVX2 multiplies a pair of taps in each 32-bit lane. The
 * AVX-512 tiers use these too, where rows_filters_avx512.c does not serve. */
#include <immintrin.h>
#include <string.h>

#include "rows.h"

_Static_assert(FILTER_BATCH == 8 && FILTER_STRIP % 16 == 0, "a row to each 32-bit lane");

/* Sums wrap round. In an __m256i, GCC would copy each one on every turn of a loop. */
typedef uint32_t sum_vector __attribute__((vector_size(32)));

static inline __m256i broadcast_pair(const int16_t pair[2]) {
    int32_t both;
    memcpy(&both, pair, sizeof both);
    return _mm256_set1_epi32(both);
}

/* As a 4x4 matrix of 32-bit elements, in each half. */
SPECIALISED void transpose(__m256i v[4]) {
    __m256i low01 = _mm256_unpacklo_epi32(v[0], v[1]), high01 = _mm256_unpackhi_epi32(v[0], v[1]);
    __m256i low23 = _mm256_unpacklo_epi32(v[2], v[3]), high23 = _mm256_unpackhi_epi32(v[2], v[3]);
    v[0] = _mm256_unpacklo_epi64(low01, low23);
    v[1] = _mm256_unpackhi_epi64(low01, low23);
    v[2] = _mm256_unpacklo_epi64(high01, high23);
    v[3] = _mm256_unpackhi_epi64(high01, high23);
}

/* Sixteen bytes of row n, and the same of row n + 4. */
SPECIALISED __m256i load_rows(const uint8_t *const rows[FILTER_BATCH], size_t n, size_t at) {
    return _mm256_loadu2_m128i((const void *)(rows[n + 4] + at), (const void *)(rows[n] + at));
}

/* Four pixels of three channels leave a lane free in each half. So there is no need to transpose:
 * the fourth row's channels take those lanes of the other three. See lane_line. */
SPECIALISED void load_three_channels(const uint8_t *const rows[FILTER_BATCH], size_t at,
                                     __m256i v[3]) {
    const int red = 0x09030600, green = red + 0x01010101, blue = green + 0x01010101;
    const __m128i orders[4] = {
        _mm_setr_epi32(0, green, blue, red), _mm_setr_epi32(red, 0, blue, green),
        _mm_setr_epi32(red, green, 0, blue), _mm_setr_epi32(red, green, blue, 0)};
    __m256i quads[4];
    for (size_t n = 0; n < 4; n++)
        quads[n] =
            _mm256_shuffle_epi8(load_rows(rows, n, at), _mm256_broadcastsi128_si256(orders[n]));
    v[0] = _mm256_blend_epi32(quads[0], quads[3], 0x11);
    v[1] = _mm256_blend_epi32(quads[1], quads[3], 0x22);
    v[2] = _mm256_blend_epi32(quads[2], quads[3], 0x44);
}

/* Which of the results a lane in the lower half of a pixel's vector makes: row * channels +
 * channel. */
SPECIALISED size_t lane_line(size_t vector, size_t lane, size_t channels) {
    if (channels < 3)
        return lane * channels + vector;
    return lane == vector ? 9 + vector : 3 * vector + (lane == 3 ? vector : lane);
}

/* Makes `channels` vectors for each pair of pixels, with one channel of one row in each lane. */
SPECIALISED void load_pairs(const uint8_t *const batch[FILTER_BATCH], size_t start, size_t end,
                            size_t channels, __m256i *out) {
    const __m256i order = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15));
    const __m256i even = _mm256_set1_epi16(0xFF);
    const uint8_t *rows[FILTER_BATCH]; /* a copy, which the stores cannot alias */
    for (size_t n = 0; n < FILTER_BATCH; n++)
        rows[n] = batch[n];
    for (size_t at = start; at < end; at += channels == 3 ? 12 : 16) {
        /* Every four bytes hold one pair in their even places, and one in their odd. */
        __m256i v[4];
        if (channels == 3) {
            load_three_channels(rows, at, v);
            for (size_t n = 0; n < 3; n++) {
                out[n] = _mm256_and_si256(v[n], even);
                out[3 + n] = _mm256_srli_epi16(v[n], 8);
            }
            out += 6;
            continue;
        }
        for (size_t n = 0; n < 4; n++)
            v[n] = channels == 2 ? load_rows(rows, n, at)
                                 : _mm256_shuffle_epi8(load_rows(rows, n, at), order);
        transpose(v);
        for (size_t n = 0; n < 4; n++) {
            *out++ = _mm256_and_si256(v[n], even);
            *out++ = _mm256_srli_epi16(v[n], 8);
        }
    }
}

/* Turns one vector of each of sixteen samples back into lines of bytes. A sample is the upper half
 * of its lane. */
SPECIALISED void store_lines(const __m256i samples[16], size_t vector, size_t channels,
                             uint8_t *out, size_t pitch) {
    const __m256i by_line = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15));
    __m256i v[4];
    for (size_t n = 0; n < 4; n++, samples += 4) {
        __m256i left = _mm256_blend_epi16(_mm256_srli_epi32(samples[0], 16), samples[1], 0xAA);
        __m256i right = _mm256_blend_epi16(_mm256_srli_epi32(samples[2], 16), samples[3], 0xAA);
        v[n] = _mm256_shuffle_epi8(_mm256_packus_epi16(left, right), by_line);
    }
    transpose(v);
    for (size_t n = 0; n < 4; n++) {
        uint8_t *line = out + lane_line(vector, n, channels) * pitch;
        _mm256_storeu2_m128i((void *)(line + 4 * channels * pitch), (void *)line, v[n]);
    }
}

SPECIALISED void weigh_pairs(const __m256i *pairs, const struct weight_pair *weights, size_t count,
                             size_t channels, __m256i *out) {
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
        out[c * FILTER_STRIP] = _mm256_srai_epi32((__m256i)(low[c] + (high[c] << 16)), FINE_BITS);
}

/* Some consecutive samples, with their taps as load_pairs makes them. */
struct strip {
    const struct pair_range *ranges;
    size_t count;
    const __m256i *pairs;
    __m256i *samples;
};

SPECIALISED const __m256i *taps_of(struct strip strip, size_t sample, size_t channels) {
    return strip.pairs + (size_t)(strip.ranges[sample].first - strip.ranges[0].first) * channels;
}

/* Each sample takes its turn to fetch a little of the next batch. */
SPECIALISED void prefetch_for(struct strip strip, size_t sample,
                              const uint8_t *const rows[FILTER_BATCH], size_t ahead,
                              size_t channels) {
    for (size_t n = 0; n < (channels + 1) / 2; n++)
        prefetch_ahead(rows[sample % FILTER_BATCH],
                       ahead + 2 * channels * strip.ranges[sample].first + 64 * n);
}

/* These never overflow. If they were unsigned, GCC would reorder their terms and run out of
 * registers. */
typedef int32_t estimate_vector __attribute__((vector_size(32)));

SPECIALISED void add_products(const __m256i *pairs, const int16_t *weights, size_t count,
                              size_t channels, estimate_vector sums[3]) {
#pragma GCC unroll 16
    for (size_t pair = 0; pair < count; pair++) {
        const __m256i both = broadcast_pair(weights + 2 * pair);
        for (size_t c = 0; c < channels; c++)
            sums[c] += (estimate_vector)_mm256_madd_epi16(both, *pairs++);
    }
}

/* The doubtful samples are listed, because a branch on each would often be mispredicted. */
SPECIALISED void estimate_strip(struct strip strip, const struct estimate *estimates, size_t pairs,
                                const uint8_t *const rows[FILTER_BATCH], size_t ahead,
                                size_t channels) {
    _Static_assert(FILTER_STRIP <= 32, "a bit for each");
    uint32_t doubts = 0; /* the last sample's is the lowest */
    for (size_t i = 0; i < strip.count; i++) {
        prefetch_for(strip, i, rows, ahead, channels);
        estimate_vector sums[3];
        for (size_t c = 0; c < channels; c++)
            sums[c] = (estimate_vector)_mm256_set1_epi32(estimates[i].start);
        add_products(taps_of(strip, i, channels), estimates[i].coarse, pairs, channels, sums);
        __m256i least = (__m256i)sums[0];
        for (size_t c = 0; c < channels; c++) {
            least = c ? _mm256_min_epu16(least, (__m256i)sums[c]) : least;
            strip.samples[c * FILTER_STRIP + i] = (__m256i)sums[c];
        }
        const estimate_vector spare = ((estimate_vector)least & 0xFFFF) - estimates[i].margin;
        doubts = 2 * doubts + (_mm256_movemask_ps((__m256)spare) != 0);
    }
    for (; doubts; doubts &= doubts - 1) {
        const size_t i = strip.count - 1 - (size_t)__builtin_ctz(doubts);
        estimate_vector fine[3];
        for (size_t c = 0; c < channels; c++)
            fine[c] =
                (estimate_vector)_mm256_set1_epi32(WEIGHT_HALF - (estimates[i].start << FINE_BITS));
        add_products(taps_of(strip, i, channels), estimates[i].fine, pairs, channels, fine);
        for (size_t c = 0; c < channels; c++) {
            __m256i *sample = &strip.samples[c * FILTER_STRIP + i];
            *sample = _mm256_add_epi32(*sample, _mm256_srai_epi32((__m256i)fine[c], FINE_BITS));
        }
    }
}

/* A loop over so few pairs would cost nearly as much as their products. */
SPECIALISED void estimate_unrolled(struct strip strip, const struct estimate *estimates,
                                   size_t pairs, const uint8_t *const rows[FILTER_BATCH],
                                   size_t ahead, size_t channels) {
    _Static_assert(MAX_ESTIMATE_PAIRS == 10, "the last branch");
    if (pairs <= 3)
        estimate_strip(strip, estimates, 3, rows, ahead, channels);
    else if (pairs == 4)
        estimate_strip(strip, estimates, 4, rows, ahead, channels);
    else if (pairs == 5)
        estimate_strip(strip, estimates, 5, rows, ahead, channels);
    else if (pairs <= 7)
        estimate_strip(strip, estimates, 7, rows, ahead, channels);
    else if (pairs <= 9)
        estimate_strip(strip, estimates, 9, rows, ahead, channels);
    else
        estimate_strip(strip, estimates, 10, rows, ahead, channels);
}

SPECIALISED void filter_pixels(const struct filter_program *program,
                               const uint8_t *const rows[FILTER_BATCH], size_t ahead, uint8_t *out,
                               size_t channels) {
    const struct weight_pair *weights = program->weights;
    const size_t pitch = program->channel_pitch;
    __m256i samples[3 * FILTER_STRIP];
    for (size_t first = 0; first < program->count; first += FILTER_STRIP) {
        const struct pair_range *ranges = program->ranges + first;
        const size_t rest = program->count - first,
                     count = rest < FILTER_STRIP ? rest : FILTER_STRIP;
        const struct strip strip = {ranges, count, program->transposed, samples};
        load_pairs(rows, 2 * channels * ranges[0].first, 2 * channels * ranges[count - 1].end,
                   channels, program->transposed);
        if (program->estimates)
            estimate_unrolled(strip, program->estimates + first, program->most_pairs, rows, ahead,
                              channels);
        else
            for (size_t i = 0; i < count; i++) {
                const size_t pairs = (size_t)(ranges[i].end - ranges[i].first);
                prefetch_for(strip, i, rows, ahead, channels);
                weigh_pairs(taps_of(strip, i, channels), weights, pairs, channels, samples + i);
                weights += pairs;
            }
        for (size_t c = 0; c < channels; c++) {
            for (size_t i = count; i % 16; i++)
                samples[c * FILTER_STRIP + i] = _mm256_setzero_si256();
            for (size_t i = 0; i < count; i += 16)
                store_lines(samples + c * FILTER_STRIP + i, c, channels, out + first + i, pitch);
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

void EVFW_TIERED(preproc_override_filters_avx2)(struct row_kernels *kernels) {
    kernels->filter_across = filter_across;
    kernels->filter_down = filter_down;
    kernels->uses_estimates = true;
}
