/* The row kernels that move bytes, with permutes across two registers. */
#include <immintrin.h>

#include "rows.h"

#define ODD_BYTES 0xAAAAAAAAAAAAAAAA

/* Aligned windows load faster, but would cut dense steps short. */
static struct gather_shape gather_shape(unsigned pixel_bytes, bool sparse) {
    (void)pixel_bytes;
    return (struct gather_shape){.window = 128, .alignment = sparse ? 64 : 1, .indices = 64};
}

struct window {
    __m512i low, high;
};

static inline struct window load_window(const uint8_t *start, size_t ahead) {
    prefetch_ahead(start, ahead);
    prefetch_ahead(start, ahead + 64);
    return (struct window){_mm512_loadu_si512(start), _mm512_loadu_si512(start + 64)};
}

#if defined(__AVX512VBMI__)
static inline __m512i shuffle(struct window window, __m512i select) {
    return _mm512_permutex2var_epi8(window.low, select, window.high);
}
#else
/* Only words can be permuted. So the even and the odd bytes each fetch the word that holds theirs.
 */
static inline __m512i shuffle(struct window window, __m512i select) {
    __m512i even = _mm512_permutex2var_epi16(window.low, _mm512_srli_epi16(select, 1), window.high);
    __m512i odd = _mm512_permutex2var_epi16(window.low, _mm512_srli_epi16(select, 9), window.high);
    const __m512i words = _mm512_set4_epi32(0x0E0E0C0C, 0x0A0A0808, 0x06060404, 0x02020000);
    __m512i halves = _mm512_and_si512(select, _mm512_set1_epi8(1)) | words;
    return _mm512_mask_shuffle_epi8(_mm512_shuffle_epi8(even, halves), ODD_BYTES, odd, halves);
}

/* A two-byte pixel is a word, so the same two permutes serve both channels. */
static void gather_words(const struct gather_program *program, const uint8_t *row, size_t ahead,
                         uint8_t *const out[2]) {
    const uint8_t *indices = program->indices;
    uint8_t *firsts = out[0], *seconds = out[1];
    const struct gather_step *step = program->steps, *end = step + program->step_count;
    for (; step < end; step++) {
        struct window in = load_window(row + step->window, ahead);
        size_t first = step->first;
        __m512i select = _mm512_loadu_si512(indices + first);
        __m512i even = _mm512_permutex2var_epi16(in.low, _mm512_srli_epi16(select, 1), in.high);
        __m512i odd = _mm512_permutex2var_epi16(in.low, _mm512_srli_epi16(select, 9), in.high);
        _mm512_storeu_si512(firsts + first,
                            _mm512_mask_blend_epi8(ODD_BYTES, even, _mm512_slli_epi16(odd, 8)));
        _mm512_storeu_si512(seconds + first,
                            _mm512_mask_blend_epi8(ODD_BYTES, _mm512_srli_epi16(even, 8), odd));
    }
}
#endif

static inline void gather_channels(const struct gather_program *program, const uint8_t *row,
                                   size_t ahead, uint8_t *const out[3], int channels) {
    const uint8_t *indices = program->indices;
    uint8_t *taps[3] = {out[0], out[1], out[2]};
    const struct gather_step *step = program->steps, *end = step + program->step_count;
    for (; step < end; step++) {
        struct window window = load_window(row + step->window, ahead);
        size_t first = step->first;
        __m512i pixels = _mm512_loadu_si512(indices + first);
        for (int n = 0; n < channels; n++) {
            __m512i select = _mm512_add_epi8(pixels, _mm512_set1_epi8((char)n));
            _mm512_storeu_si512(taps[n] + first, shuffle(window, select));
        }
    }
}

/* Up to 16 pixels a step: one permute serves all three channels, a quarter of a register each. */
static void gather_few_pixels(const struct gather_program *program, const uint8_t *row,
                              size_t ahead, uint8_t *const out[3]) {
    const long long ones = 0x0101010101010101;
    const __m512i channel = _mm512_setr_epi64(0, 0, ones, ones, 2 * ones, 2 * ones, 0, 0);
    const uint8_t *indices = program->indices;
    uint8_t *taps[3] = {out[0], out[1], out[2]};
    const struct gather_step *step = program->steps, *end = step + program->step_count;
#pragma GCC unroll 2
    for (; step < end; step++) {
        size_t first = step->first;
        __m512i pixels = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)(indices + first)));
        __m512i bytes =
            shuffle(load_window(row + step->window, ahead), _mm512_add_epi8(pixels, channel));
        _mm_storeu_si128((void *)(taps[0] + first), _mm512_castsi512_si128(bytes));
        _mm_storeu_si128((void *)(taps[1] + first), _mm512_extracti32x4_epi32(bytes, 1));
        _mm_storeu_si128((void *)(taps[2] + first), _mm512_extracti32x4_epi32(bytes, 2));
    }
}

static void gather(const struct gather_program *program, const uint8_t *row, size_t ahead,
                   uint8_t *const out[3]) {
    if (program->pixel_bytes == 1)
        gather_channels(program, row, ahead, out, 1);
    else if (program->pixel_bytes == 2)
#if defined(__AVX512VBMI__)
        gather_channels(program, row, ahead, out, 2);
#else
        gather_words(program, row, ahead, out);
#endif
    else if (program->longest_step > 16)
        gather_channels(program, row, ahead, out, 3);
    else
        gather_few_pixels(program, row, ahead, out);
}

#if defined(__AVX512VBMI__)
static void look_up(const uint8_t *bytes, const uint8_t table[256], uint8_t *out, size_t count) {
    __m512i quarters[4];
    for (size_t n = 0; n < 4; n++)
        quarters[n] = _mm512_loadu_si512(table + 64 * n);
    for (size_t i = 0; i < count; i += 64) {
        __m512i index = _mm512_loadu_si512(bytes + i);
        __m512i low = _mm512_permutex2var_epi8(quarters[0], index, quarters[1]);
        __m512i high = _mm512_permutex2var_epi8(quarters[2], index, quarters[3]);
        _mm512_storeu_si512(out + i, _mm512_mask_blend_epi8(_mm512_movepi8_mask(index), low, high));
    }
}

static void interleave(const uint8_t *const channels[3], const interleave_order order, uint8_t *out,
                       size_t channel_bytes) {
    const uint8_t *first = channels[0], *second = channels[1], *third = channels[2];
    __m512i select[3];
    for (size_t n = 0; n < 3; n++)
        select[n] = _mm512_loadu_si512(order + 64 * n);
    for (size_t i = 0; i < channel_bytes; i += 64) {
        __m512i a = _mm512_loadu_si512(first + i), b = _mm512_loadu_si512(second + i);
        __m512i c = _mm512_loadu_si512(third + i);
        for (size_t n = 0; n < 3; n++) {
            __m512i two = _mm512_permutex2var_epi8(a, select[n], b);
            __mmask64 from_third = _mm512_movepi8_mask(select[n]);
            _mm512_storeu_si512(out + 3 * i + 64 * n,
                                _mm512_mask_permutexvar_epi8(two, from_third, select[n], c));
        }
    }
}
#endif

void EVFW_TIERED(preproc_override_avx512)(struct row_kernels *kernels) {
    kernels->gather_shape = gather_shape;
    kernels->gather = gather;
#if defined(__AVX512VBMI__)
    kernels->look_up = look_up;
    kernels->interleave = interleave;
#endif
}
