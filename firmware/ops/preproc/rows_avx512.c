/* The row kernels that move bytes, with VBMI's permutes across two registers. */
#include <immintrin.h>

#include "preproc/rows.h"

static inline void gather_pixels(const struct gather_program *program, const uint8_t *row,
                                 uint8_t *const out[3], int pixel_bytes) {
    const uint8_t *indices = program->indices;
    uint8_t *channels[3] = {out[0], out[1], out[2]};
    const struct gather_step *step = program->steps, *end = step + program->step_count;
    for (; step < end; step++) {
        size_t window = step->window, first = step->first;
        __m512i low = _mm512_loadu_si512(row + window),
                high = _mm512_loadu_si512(row + window + 64);
        __m512i pixels = _mm512_loadu_si512(indices + first);
        for (int byte = 0; byte < pixel_bytes; byte++) {
            __m512i select = _mm512_add_epi8(pixels, _mm512_set1_epi8((char)byte));
            _mm512_storeu_si512(channels[byte] + first,
                                _mm512_permutex2var_epi8(low, select, high));
        }
    }
}

static void gather(const struct gather_program *program, const uint8_t *row,
                   uint8_t *const out[3]) {
    if (program->pixel_bytes == 1)
        gather_pixels(program, row, out, 1);
    else if (program->pixel_bytes == 2)
        gather_pixels(program, row, out, 2);
    else
        gather_pixels(program, row, out, 3);
}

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
    __mmask64 from_third[3];
    for (size_t n = 0; n < 3; n++) {
        select[n] = _mm512_loadu_si512(order + 64 * n);
        from_third[n] = _mm512_movepi8_mask(select[n]);
    }
    for (size_t i = 0; i < channel_bytes; i += 64) {
        __m512i a = _mm512_loadu_si512(first + i), b = _mm512_loadu_si512(second + i);
        __m512i c = _mm512_loadu_si512(third + i);
        for (size_t n = 0; n < 3; n++) {
            __m512i two = _mm512_permutex2var_epi8(a, select[n], b);
            _mm512_storeu_si512(out + 3 * i + 64 * n,
                                _mm512_mask_permutexvar_epi8(two, from_third[n], select[n], c));
        }
    }
}

static void copy_runs(const uint8_t *source, size_t run_bytes, size_t runs, uint8_t *out,
                      size_t stride) {
    size_t whole = (run_bytes - 1) / 64 * 64;
    __mmask64 last = _bzhi_u64(~0ull, (unsigned)(run_bytes - whole));
    for (; runs; runs--, source += run_bytes, out += stride) {
        for (size_t i = 0; i < whole; i += 64)
            _mm512_storeu_si512(out + i, _mm512_loadu_si512(source + i));
        _mm512_mask_storeu_epi8(out + whole, last, _mm512_maskz_loadu_epi8(last, source + whole));
    }
}

void EVFW_TIERED(preproc_override_shuffles)(struct row_kernels *kernels) {
    kernels->gather_window = 128;
    kernels->gather_width = 64;
    kernels->gather = gather;
    kernels->look_up = look_up;
    kernels->interleave = interleave;
    kernels->copy_runs = copy_runs;
}
