/* The antialiasing filters' two passes, with VNNI, which multiplies four bytes by four digits and
 * adds them to a lane in one instruction. */
#include <immintrin.h>

#include "common/operation.h"
#include "rows.h"

/* Sums wrap round. In an __m512i, GCC would copy each one on every turn of a loop. */
typedef uint32_t sum_vector __attribute__((vector_size(64)));

/* Each kernel makes four vectors of samples at a time, with a sum for each digit. */
struct sums {
    sum_vector of[4][WEIGHT_DIGITS];
};

SPECIALISED void add_quad(sum_vector sums[WEIGHT_DIGITS], __m512i taps,
                          const __m512i digits[WEIGHT_DIGITS]) {
    FOR_EACH(n, WEIGHT_DIGITS) {
        sums[n] = (sum_vector)_mm512_dpbusd_epi32((__m512i)sums[n], taps, digits[n]);
    }
}

SPECIALISED __m512i join_digits(const sum_vector sums[WEIGHT_DIGITS]) {
    return (__m512i)(sums[0] + (sums[1] << 8) + (sums[2] << 16));
}

/* Each quarter of the result has four samples from each vector. */
SPECIALISED __m512i to_samples(const struct sums *sums) {
    __m512i v[4];
    FOR_EACH(n, 4) v[n] = _mm512_srai_epi32(join_digits(sums->of[n]), WEIGHT_BITS);
    return _mm512_packus_epi16(_mm512_packs_epi32(v[0], v[1]), _mm512_packs_epi32(v[2], v[3]));
}

/* Each quarter of the result has one row's samples. */
SPECIALISED __m512i filter_four_rows(const uint8_t *const rows[4], size_t ahead, struct block block,
                                     const struct block_quad *quad) {
    struct sums sums = {0};
    __m512i low[4], high[4];
    FOR_EACH(row, 4) {
        const uint8_t *window = rows[row] + block.window;
        prefetch_ahead(window, ahead);
        low[row] = _mm512_loadu_si512(window);
        high[row] = _mm512_loadu_si512(window + 64);
        sums.of[row][0] += WEIGHT_HALF;
    }
    do {
        const __m512i places = _mm512_load_si512(quad->places);
        __m512i digits[WEIGHT_DIGITS];
        FOR_EACH(n, WEIGHT_DIGITS) digits[n] = _mm512_load_si512(quad->digits[n]);
        FOR_EACH(row, 4) {
            add_quad(sums.of[row], _mm512_permutex2var_epi8(low[row], places, high[row]), digits);
        }
        quad++;
    } while (--block.quads);
    const __m512i by_row = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm512_permutexvar_epi32(by_row, to_samples(&sums));
}

static void filter_blocks(const struct block_program *program,
                          const uint8_t *const rows[FILTER_BATCH], size_t ahead, uint8_t *out,
                          size_t pitch) {
    const struct block_program p = *program;
    const struct block_quad *quads = p.quads;
    for (size_t i = 0, at = 0; i < p.count; quads += p.blocks[i++].quads, at += p.lanes) {
        const __mmask16 in_line = (__mmask16)((1u << evfw_min(BLOCK_LANES, pitch - at)) - 1);
        for (size_t row = 0; row < FILTER_BATCH; row += 4) {
            const __m512i samples = filter_four_rows(rows + row, ahead, p.blocks[i], quads);
            uint8_t *line = out + row * pitch + at;
            _mm_mask_storeu_epi8(line, in_line, _mm512_castsi512_si128(samples));
            _mm_mask_storeu_epi8(line + pitch, in_line, _mm512_extracti32x4_epi32(samples, 1));
            _mm_mask_storeu_epi8(line + 2 * pitch, in_line, _mm512_extracti32x4_epi32(samples, 2));
            _mm_mask_storeu_epi8(line + 3 * pitch, in_line, _mm512_extracti32x4_epi32(samples, 3));
        }
    }
}

static void filter_down(const struct row_blend *blend, int32_t *carried, uint8_t *out,
                        size_t count) {
    const size_t taps = 2 * blend->pairs, quads = (taps + 3) / 4;
    const uint8_t *rows[BLEND_ROWS];
    uint32_t weights[BLEND_ROWS];
    __m512i digits[BLEND_ROWS / 4][WEIGHT_DIGITS];
    FOR_EACH(tap, 4 * quads) {
        rows[tap] = blend->rows[tap < taps ? tap : 0];
        weights[tap] = tap < taps ? weight_digits(whole_weight(blend->weights, tap)) : 0;
    }
    FOR_EACH(quad, quads) {
        const __m512i four = _mm512_broadcast_i32x4(_mm_loadu_si128((void *)(weights + 4 * quad)));
        FOR_EACH(n, WEIGHT_DIGITS) {
            digits[quad][n] =
                _mm512_shuffle_epi8(four, _mm512_set1_epi32(0x0C080400 + 0x01010101 * (int)n));
        }
    }
    for (size_t i = 0; i < count; i += 64) {
        struct sums sums = {0};
        FOR_EACH(n, 4) {
            sums.of[n][0] = (sum_vector)(blend->resumes ? _mm512_load_si512(carried + i + 16 * n)
                                                        : _mm512_set1_epi32(WEIGHT_HALF));
        }
        size_t quad = 0;
        do {
            __m512i v[4];
            FOR_EACH(n, 4) v[n] = _mm512_loadu_si512(rows[4 * quad + n] + i);
            const __m512i upper[2] = {_mm512_unpacklo_epi8(v[0], v[1]),
                                      _mm512_unpackhi_epi8(v[0], v[1])};
            const __m512i lower[2] = {_mm512_unpacklo_epi8(v[2], v[3]),
                                      _mm512_unpackhi_epi8(v[2], v[3])};
            FOR_EACH(n, 2) {
                add_quad(sums.of[2 * n], _mm512_unpacklo_epi16(upper[n], lower[n]), digits[quad]);
                add_quad(sums.of[2 * n + 1], _mm512_unpackhi_epi16(upper[n], lower[n]),
                         digits[quad]);
            }
        } while (++quad < quads);
        if (blend->finishes)
            _mm512_storeu_si512(out + i, to_samples(&sums));
        else
            FOR_EACH(n, 4) _mm512_store_si512(carried + i + 16 * n, join_digits(sums.of[n]));
    }
}

void EVFW_TIERED(preproc_override_filters_avx512)(struct row_kernels *kernels) {
    kernels->filter_blocks = filter_blocks;
    kernels->filter_down = filter_down;
}
