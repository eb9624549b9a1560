/* Preproc's row kernels that need AVX2's own instructions: those that move bytes, with shuffles
 * that reach only 16 bytes, and the antialiasing filters. The AVX-512 tiers use them too. */
#include <immintrin.h>
#include <string.h>

#include "rows.h"

static inline __m128i load(const uint8_t *source) {
    return _mm_loadu_si128((const void *)source);
}

static void separate_two(const uint8_t *pixels, uint8_t *const channels[2], size_t count) {
    uint8_t *first = channels[0], *second = channels[1];
    const __m256i halves = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15));
    for (size_t i = 0; i < count; i += 32, pixels += 64) {
        __m256i a = _mm256_shuffle_epi8(_mm256_setr_m128i(load(pixels), load(pixels + 32)), halves);
        __m256i b =
            _mm256_shuffle_epi8(_mm256_setr_m128i(load(pixels + 16), load(pixels + 48)), halves);
        _mm256_storeu_si256((void *)(first + i), _mm256_unpacklo_epi64(a, b));
        _mm256_storeu_si256((void *)(second + i), _mm256_unpackhi_epi64(a, b));
    }
}

/* In 48 bytes, a channel's sixteen lie at different places in their registers. So two blends
 * collect them, and one shuffle puts them in order. */
static void separate_three(const uint8_t *pixels, uint8_t *const channels[3], size_t count) {
    uint8_t *out[3] = {channels[0], channels[1], channels[2]};
    const __m256i place =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0));
    const __m256i thirds = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 3, 6, 9, 12, 15, 18, 21, 24, 27, 30, 33, 36, 39, 42, 45));
    for (size_t i = 0; i < count; i += 32, pixels += 96) {
        __m256i parts[3];
        for (size_t n = 0; n < 3; n++)
            parts[n] = _mm256_setr_m128i(load(pixels + 16 * n), load(pixels + 48 + 16 * n));
        for (int n = 0; n < 3; n++) {
            __m256i in_second = _mm256_cmpeq_epi8(place, _mm256_set1_epi8((char)((n + 2) % 3)));
            __m256i in_third = _mm256_cmpeq_epi8(place, _mm256_set1_epi8((char)((n + 1) % 3)));
            __m256i bytes = _mm256_blendv_epi8(parts[0], parts[1], in_second);
            bytes = _mm256_blendv_epi8(bytes, parts[2], in_third);
            __m256i order = _mm256_add_epi8(thirds, _mm256_set1_epi8((char)n));
            _mm256_storeu_si256((void *)(out[n] + i), _mm256_shuffle_epi8(bytes, order));
        }
    }
}

/* Steps are short, so they move whole pixels with one store, and the channels part afterwards. */
static struct gather_shape gather_shape(unsigned pixel_bytes, bool sparse) {
    return (struct gather_shape){.window = sparse ? 32 : 16,
                                 .alignment = 1,
                                 .indices = 16,
                                 .indexes_bytes = pixel_bytes > 1};
}

static inline void gather_step(const struct gather_step *step, const uint8_t *row,
                               const uint8_t *indices, uint8_t *out, bool wide) {
    const uint8_t *window = row + step->window;
    size_t first = step->first;
    __m128i bytes;
    if (wide) {
        /* The bias sets the top bit of each index that is for the other half, which gives zero. */
        const __m256i bias = _mm256_setr_m128i(_mm_set1_epi8(0x70), _mm_set1_epi8(-16));
        __m256i select = _mm256_add_epi8(_mm256_broadcastsi128_si256(load(indices + first)), bias);
        __m256i halves = _mm256_shuffle_epi8(_mm256_loadu_si256((const void *)window), select);
        bytes = _mm_or_si128(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    } else {
        bytes = _mm_shuffle_epi8(load(window), load(indices + first));
    }
    _mm_storeu_si128((void *)(out + first), bytes);
}

static inline void gather_bytes(const struct gather_program *program, const uint8_t *row,
                                size_t ahead, uint8_t *out, bool wide) {
    const uint8_t *indices = program->indices;
    const struct gather_step *step = program->steps, *end = step + program->step_count;
    for (; end - step >= 4; step += 4) {
        prefetch_ahead(row + step->window, ahead);
        if (wide)
            prefetch_ahead(row + step->window, ahead + 64);
        for (size_t n = 0; n < 4; n++)
            gather_step(step + n, row, indices, out, wide);
    }
    for (; step < end; step++)
        gather_step(step, row, indices, out, wide);
}

static void gather(const struct gather_program *program, const uint8_t *row, size_t ahead,
                   uint8_t *const out[3]) {
    uint8_t *pixels = program->pixels ? program->pixels : out[0];
    if (program->window == 32)
        gather_bytes(program, row, ahead, pixels, true);
    else
        gather_bytes(program, row, ahead, pixels, false);
    if (program->pixel_bytes == 2)
        separate_two(pixels, out, program->tap_count);
    if (program->pixel_bytes == 3)
        separate_three(pixels, out, program->tap_count);
}

/* An index shuffles in its own sixteen entries and all before them, until it goes negative. Each
 * sixteen is stored as its difference from the ones before, so that the others cancel. */
static void look_up(const uint8_t *bytes, const uint8_t table[256], uint8_t *out, size_t count) {
    __m256i differences[16];
    for (size_t n = 0; n < 16; n++) {
        __m128i before = n % 8 ? load(table + 16 * (n - 1)) : _mm_setzero_si128();
        differences[n] = _mm256_broadcastsi128_si256(_mm_xor_si128(load(table + 16 * n), before));
    }
    for (size_t i = 0; i < count; i += 32) {
        __m256i index = _mm256_loadu_si256((const void *)(bytes + i));
        __m256i rest = _mm256_and_si256(index, _mm256_set1_epi8(0x7F));
        __m256i low = _mm256_setzero_si256(), high = low;
        for (size_t n = 0; n < 8; n++) {
            low = _mm256_xor_si256(low, _mm256_shuffle_epi8(differences[n], rest));
            high = _mm256_xor_si256(high, _mm256_shuffle_epi8(differences[8 + n], rest));
            rest = _mm256_sub_epi8(rest, _mm256_set1_epi8(16));
        }
        _mm256_storeu_si256((void *)(out + i), _mm256_blendv_epi8(low, high, index));
    }
}

static void interleave(const uint8_t *const channels[3], const interleave_order order, uint8_t *out,
                       size_t channel_bytes) {
    const uint8_t *sources[3] = {channels[0], channels[1], channels[2]};
    __m256i select[3][3]; /* for each 16 bytes made, from each channel; a set top bit gives zero */
    for (size_t n = 0; n < 3; n++)
        for (int channel = 0; channel < 3; channel++) {
            __m128i own = _mm_xor_si128(load(order + 16 * n), _mm_set1_epi8((char)(64 * channel)));
            select[n][channel] =
                _mm256_broadcastsi128_si256(_mm_adds_epu8(own, _mm_set1_epi8(0x70)));
        }
    for (size_t i = 0; i < channel_bytes; i += 32) {
        __m256i made[3] = {0};
        for (size_t channel = 0; channel < 3; channel++) {
            __m256i bytes = _mm256_loadu_si256((const void *)(sources[channel] + i));
            for (size_t n = 0; n < 3; n++)
                made[n] = _mm256_or_si256(made[n], _mm256_shuffle_epi8(bytes, select[n][channel]));
        }
        __m256i *to = (void *)(out + 3 * i);
        _mm256_storeu_si256(to, _mm256_permute2x128_si256(made[0], made[1], 0x20));
        _mm256_storeu_si256(to + 1, _mm256_permute2x128_si256(made[2], made[0], 0x30));
        _mm256_storeu_si256(to + 2, _mm256_permute2x128_si256(made[1], made[2], 0x31));
    }
}

/* The antialiasing filters' two passes. AVX2 multiplies a pair of taps in each 32-bit lane. */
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

/* Makes a vector for each channel of each pair of pixels, with a row's two values in each lane. */
SPECIALISED void load_pairs(const uint8_t *const batch[FILTER_BATCH], size_t start, size_t end,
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
SPECIALISED void store_rows(const __m256i columns[16], uint8_t *out, size_t pitch) {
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
        out[c * FILTER_STRIP] = _mm256_srai_epi32((__m256i)(low[c] + (high[c] << 16)), WEIGHT_BITS);
}

SPECIALISED void filter_pixels(const struct filter_program *program,
                               const uint8_t *const rows[FILTER_BATCH], size_t ahead, uint8_t *out,
                               size_t channels) {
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
                prefetch_ahead(row, ahead + 2 * channels * start + 64 * n);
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

void EVFW_TIERED(preproc_override_avx2)(struct row_kernels *kernels) {
    kernels->gather_shape = gather_shape;
    kernels->gather = gather;
    kernels->filter_across = filter_across;
    kernels->filter_down = filter_down;
    kernels->look_up = look_up;
    kernels->interleave = interleave;
}
