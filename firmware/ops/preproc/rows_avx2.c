/* Preproc's row kernels that move bytes, with AVX2's shuffles, which reach only 16 bytes. The
 * AVX-512 tiers use some of them too. */
#include <immintrin.h>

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

static void separate(const uint8_t *pixels, size_t pixel_bytes, uint8_t *const channels[3],
                     size_t count) {
    if (pixel_bytes == 2)
        separate_two(pixels, channels, count);
    else
        separate_three(pixels, channels, count);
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
    if (program->pixel_bytes > 1)
        separate(pixels, program->pixel_bytes, out, program->tap_count);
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

/* The reverse of separate_three: one shuffle puts each of a channel's bytes at its place in a
 * register, and two blends make each register. */
static void interleave(const uint8_t *const channels[3], const interleave_order order, uint8_t *out,
                       size_t channel_bytes) {
    const uint8_t *sources[3] = {channels[0], channels[1], channels[2]};
    __m256i orders[3], select[3], from_second[3];
    FOR_EACH(n, 3) {
        orders[n] = _mm256_broadcastsi128_si256(load(order + 16 * n)); /* the top bit means third */
        from_second[n] = _mm256_add_epi8(orders[n], orders[n]);
    }
    FOR_EACH(channel, 3) {
        const __m256i own = _mm256_set1_epi8((char)(64 * channel));
        select[channel] =
            _mm256_min_epu8(_mm256_min_epu8(orders[0] ^ own, orders[1] ^ own), orders[2] ^ own);
    }
    for (size_t i = 0; i < channel_bytes; i += 32) {
        __m256i placed[3], made[3];
        FOR_EACH(channel, 3) {
            placed[channel] = _mm256_shuffle_epi8(
                _mm256_loadu_si256((const void *)(sources[channel] + i)), select[channel]);
        }
        FOR_EACH(n, 3) {
            made[n] = _mm256_blendv_epi8(_mm256_blendv_epi8(placed[0], placed[1], from_second[n]),
                                         placed[2], orders[n]);
        }
        __m256i *to = (void *)(out + 3 * i);
        _mm256_storeu_si256(to, _mm256_permute2x128_si256(made[0], made[1], 0x20));
        _mm256_storeu_si256(to + 1, _mm256_blend_epi32(made[2], made[0], 0xF0));
        _mm256_storeu_si256(to + 2, _mm256_permute2x128_si256(made[1], made[2], 0x31));
    }
}

#if !defined(__AVX512F__) /* whose 32-bit lanes are as many */
/* A 16.16 number in two 16-bit lanes: its exact fraction, and its rough value in 32nds. The whole
 * part is their difference, rounded. So no carry passes between them, and each product is cheap. */
struct color {
    __m256i fraction, rough;
};

static inline struct color splat_color(uint32_t fraction, int32_t rough) {
    return (struct color){_mm256_set1_epi16((short)fraction), _mm256_set1_epi16((short)rough)};
}

static inline struct color add_chroma(struct color sum, __m256i times_256, struct color factor) {
    return (struct color){
        _mm256_add_epi16(sum.fraction,
                         _mm256_mullo_epi16(_mm256_srai_epi16(times_256, 8), factor.fraction)),
        _mm256_add_epi16(sum.rough, _mm256_mulhi_epi16(times_256, factor.rough))};
}

static inline __m256i whole_part(struct color sum) {
    return _mm256_srai_epi16(_mm256_sub_epi16(sum.rough, _mm256_srli_epi16(sum.fraction, 11)), 5);
}

static inline struct color chroma_factor(int32_t k) {
    return splat_color((uint32_t)k, k / 8);
}

static inline __m256i unpack(__m256i low, __m256i high, size_t half) {
    return half ? _mm256_unpackhi_epi8(low, high) : _mm256_unpacklo_epi8(low, high);
}

static void yuv_to_rgb(const uint8_t *const yuv[3], const struct color_matrix *matrix,
                       uint8_t *const rgb[3], size_t count) {
    /* Luma fills both bytes of a lane, so it is 257 times too large. 0xFF01 undoes that. */
    const struct color ky = splat_color((uint32_t)matrix->ky * 0xFF01, matrix->ky * 32 / 257);
    const int32_t constant = 32768 - matrix->ky * matrix->y0;
    const struct color black = splat_color((uint32_t)constant, (constant >> 11) + 16);
    const struct color r_kv = chroma_factor(matrix->r_kv), g_ku = chroma_factor(matrix->g_ku),
                       g_kv = chroma_factor(matrix->g_kv), b_ku = chroma_factor(matrix->b_ku);
    const __m256i zero = _mm256_setzero_si256(), neutral = _mm256_set1_epi8(-128);
    const uint8_t *from[3] = {yuv[0], yuv[1], yuv[2]};
    uint8_t *to[3] = {rgb[0], rgb[1], rgb[2]};
    for (size_t i = 0; i < count; i += 32) {
        __m256i bytes[3], levels[3][2];
        FOR_EACH(n, 3) bytes[n] = _mm256_loadu_si256((const void *)(from[n] + i));
        FOR_EACH(half, 2) {
            const __m256i y = unpack(bytes[0], bytes[0], half);
            const __m256i u = unpack(zero, bytes[1] ^ neutral, half),
                          v = unpack(zero, bytes[2] ^ neutral, half);
            const struct color luma = {
                _mm256_add_epi16(_mm256_mullo_epi16(y, ky.fraction), black.fraction),
                _mm256_add_epi16(_mm256_mulhi_epu16(y, ky.rough), black.rough)};
            levels[0][half] = whole_part(add_chroma(luma, v, r_kv));
            levels[1][half] = whole_part(add_chroma(add_chroma(luma, u, g_ku), v, g_kv));
            levels[2][half] = whole_part(add_chroma(luma, u, b_ku));
        }
        FOR_EACH(n, 3) {
            _mm256_storeu_si256((void *)(to[n] + i),
                                _mm256_packus_epi16(levels[n][0], levels[n][1]));
        }
    }
}
#endif

void EVFW_TIERED(preproc_override_avx2)(struct row_kernels *kernels) {
    kernels->gather_shape = gather_shape;
    kernels->gather = gather;
    kernels->separate = separate;
    kernels->look_up = look_up;
    kernels->interleave = interleave;
#if !defined(__AVX512F__)
    kernels->yuv_to_rgb = yuv_to_rgb;
#endif
}
