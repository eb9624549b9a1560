/* The row kernels that move bytes, with shuffles that reach only 16 bytes. */
#include <immintrin.h>

#include "preproc/rows.h"

static inline __m128i load(const uint8_t *source) {
    return _mm_loadu_si128((const void *)source);
}

static inline void gather_pixels(const struct gather_program *program, const uint8_t *row,
                                 uint8_t *const out[3], int pixel_bytes) {
    const uint8_t *indices = program->indices;
    uint8_t *channels[3] = {out[0], out[1], out[2]};
    const struct gather_step *step = program->steps, *end = step + program->step_count;
    for (; step < end; step++) {
        size_t first = step->first;
        __m128i window = load(row + step->window), pixels = load(indices + first);
        for (int byte = 0; byte < pixel_bytes; byte++) {
            __m128i select = _mm_add_epi8(pixels, _mm_set1_epi8((char)byte));
            _mm_storeu_si128((void *)(channels[byte] + first), _mm_shuffle_epi8(window, select));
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

void EVFW_TIERED(preproc_override_shuffles)(struct row_kernels *kernels) {
    kernels->gather_window = 16;
    kernels->gather_width = 16;
    kernels->gather = gather;
    kernels->look_up = look_up;
    kernels->interleave = interleave;
}
