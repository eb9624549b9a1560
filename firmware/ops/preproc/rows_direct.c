/* x86's direct kernels, which sample straight from the source rows. Gathering the taps into scratch
 * first would cost as much as the arithmetic. */
#include "common/simd/simd.h"
#include "rows.h"

#if defined(__AVX512VBMI__) || !defined(__AVX512F__)
/* Constants in every caller. */
struct shape {
    size_t taps, channels, windows;
};

/* One group's part of a program. */
struct group {
    const uint16_t *starts;
    const mm_integers *selects;
};

SPECIALISED struct group next_group(struct group group, struct shape shape) {
    return (struct group){group.starts + shape.windows,
                          group.selects + group_vectors(shape.taps, shape.channels)};
}

/* load_slots gives words[n] the nth four bytes of every sample's slot. */
#if defined(__AVX512VBMI__)
_Static_assert((int)WIDE_GROUP == (int)LANES, "a sample to each lane");

/* A permute replaces the indices in its own window's lanes, and leaves the rest for the others. */
SPECIALISED void load_slots(const uint8_t *row, size_t ahead, struct group group,
                            struct shape shape, __m512i words[4]) {
    const size_t vectors = group_vectors(shape.taps, shape.channels), bytes = 64 / shape.windows;
    FOR_EACH(n, vectors) words[n] = group.selects[n];
    FOR_EACH(w, shape.windows) {
        const uint8_t *window = row + group.starts[w];
        const __m512i low = _mm512_loadu_si512(window), high = _mm512_loadu_si512(window + 64);
        const __mmask64 lanes = UINT64_MAX >> (64 - bytes) << w * bytes;
        prefetch_ahead(window, ahead); /* the CPU fills any gaps by itself */
        FOR_EACH(n, vectors) words[n] = _mm512_mask2_permutex2var_epi8(low, words[n], lanes, high);
    }
}

SPECIALISED f32v load_once(const float *source) {
    return load_f32(source);
}
#else
_Static_assert((int)NARROW_GROUP == (int)LANES, "a sample to each lane");

/* A broadcast from memory is only a load, and a blend can use any vector unit. */
SPECIALISED __m256i repeat_window(const uint8_t *window, size_t bytes) {
    if (bytes == 4)
        return _mm256_broadcastd_epi32(_mm_loadu_si32(window));
    return _mm256_broadcastq_epi64(_mm_loadu_si64(window));
}

/* The windows of half a vector, in both halves. */
SPECIALISED __m256i load_half(const uint8_t *row, const uint16_t *starts, size_t bytes) {
    __m256i windows[4];
    for (size_t n = 0; n < 16 / bytes; n++)
        windows[n] = repeat_window(row + starts[n], bytes);
    if (bytes == 8)
        return _mm256_blend_epi32(windows[0], windows[1], 0xCC);
    return _mm256_blend_epi32(_mm256_blend_epi32(windows[0], windows[1], 0xAA),
                              _mm256_blend_epi32(windows[2], windows[3], 0xAA), 0xCC);
}

SPECIALISED __m256i load_vector(const uint8_t *row, const uint16_t *lower, const uint16_t *upper,
                                size_t bytes) {
    if (bytes == 16)
        return _mm256_loadu2_m128i((const void *)(row + *upper), (const void *)(row + *lower));
    return _mm256_blend_epi32(load_half(row, lower, bytes), load_half(row, upper, bytes), 0xF0);
}

SPECIALISED void load_slots(const uint8_t *row, size_t ahead, struct group group,
                            struct shape shape, __m256i words[4]) {
    const size_t vectors = group_vectors(shape.taps, shape.channels), half = shape.windows / 2;
    const size_t bytes = sizeof(__m256i) * vectors / shape.windows;
    prefetch_ahead(row + group.starts[0], ahead); /* the CPU fills any gaps by itself */
    if (shape.channels == 3)
        prefetch_ahead(row + group.starts[0], ahead + 64);
    __m256i v[4];
    for (size_t n = 0; n < vectors; n++) {
        const uint16_t *starts = group.starts + n * half / vectors;
        v[n] =
            _mm256_shuffle_epi8(load_vector(row, starts, starts + half, bytes), group.selects[n]);
    }
    if (vectors == 1) {
        words[0] = v[0];
    } else if (vectors == 2) {
        words[0] = (__m256i)_mm256_shuffle_ps((__m256)v[0], (__m256)v[1], 0x88);
        words[1] = (__m256i)_mm256_shuffle_ps((__m256)v[0], (__m256)v[1], 0xDD);
    } else { /* the first four bytes are not used */
        __m256i left = _mm256_unpackhi_epi32(v[0], v[1]), right = _mm256_unpackhi_epi32(v[2], v[3]);
        words[1] = _mm256_unpackhi_epi64(_mm256_unpacklo_epi32(v[0], v[1]),
                                         _mm256_unpacklo_epi32(v[2], v[3]));
        words[2] = _mm256_unpacklo_epi64(left, right);
        words[3] = _mm256_unpackhi_epi64(left, right);
    }
}

/* A plain load would be folded into every product, and so be done for each. */
SPECIALISED f32v load_once(const float *source) {
    return (f32v)_mm256_lddqu_si256((const void *)source);
}
#endif

enum { MAX_CHAINS = 6 };

/* pairs[c] gets the two taps of channel c, in the upper half of each lane. */
SPECIALISED void load_pairs(const uint8_t *row, size_t ahead, struct group group,
                            struct shape shape, mm_integers *pairs) {
    mm_integers words[4];
    load_slots(row, ahead, group, shape, words);
    FOR_EACH(c, shape.channels) {
        const size_t place = c + shape.channels % 2;
        pairs[c] = place % 2 ? words[place / 2] : MM(slli_epi32)(words[place / 2], 16);
    }
}

/* Each sample before its last rounding. A pair's difference keeps its sign in the upper half of a
 * lane, so the sums are 65536 times too large. The fused step is exact. */
SPECIALISED void sum_pairs(const mm_integers *pairs, const float *times_8192,
                           const float *times_8191, size_t groups, size_t per_group, f32v *sums) {
    const size_t chains = groups * per_group;
    f32v steps[MAX_CHAINS];
    FOR_EACH(n, chains) {
        steps[n] = to_f32((i32v)MM(maddubs_epi16)(pairs[n], MM(set1_epi32)(0x01FF0000)));
        sums[n] = to_f32((i32v)pairs[n] & 0xFF0000);
    }
    FOR_EACH(g, groups) {
        const f32v whole = load_once(times_8192 + g * LANES),
                   less = load_once(times_8191 + g * LANES);
        for (size_t n = g * per_group; n < (g + 1) * per_group; n++) {
            sums[n] = MM(fmadd_ps)(steps[n], whole, sums[n]);
            steps[n] *= less;
        }
    }
    FOR_EACH(n, chains) sums[n] -= steps[n];
}

/* Returns the group that follows them. */
SPECIALISED struct group load_groups(const uint8_t *row, size_t ahead, struct group group,
                                     size_t groups, struct shape shape, mm_integers *pairs) {
    FOR_EACH(g, groups) {
        load_pairs(row, ahead, group, shape, pairs + g * shape.channels);
        group = next_group(group, shape);
    }
    return group;
}

/* Loading the next groups before the last steps speeds up three channels, and slows fewer. */
SPECIALISED void lerp_groups(const struct group_program *program, const uint8_t *row, size_t ahead,
                             float *const channels[3], struct shape shape) {
    const size_t groups = shape.channels == 1 ? GROUP_RUN / LANES : 2,
                 chains = groups * shape.channels;
    const struct half_factor scale = half_factor(splat_f32(0x1p-16f));
    const float *times_8192 = program->weights[0], *times_8191 = program->weights[1];
    float *const out[3] = {channels[0], channels[1], channels[2]};
    struct group group = {program->starts, (const void *)program->selects};
    const bool loads_early = shape.channels == 3;
    mm_integers pairs[MAX_CHAINS];
    if (loads_early)
        group = load_groups(row, ahead, group, groups, shape, pairs);
    for (size_t i = 0, count = program->count; i < count; i += groups * LANES) {
        if (!loads_early)
            group = load_groups(row, ahead, group, groups, shape, pairs);
        f32v v[MAX_CHAINS];
        sum_pairs(pairs, times_8192 + i, times_8191 + i, groups, shape.channels, v);
        if (loads_early)
            group = load_groups(row, ahead, group, groups, shape, pairs);
        FOR_EACH(n, chains) v[n] = split_product_f32(v[n], scale);
        FOR_EACH(n, chains) {
            store_f32(out[n % shape.channels] + i + n / shape.channels * LANES, v[n]);
        }
    }
}

/* Calls a kernel with the program's number of windows as a constant. */
#define WITH_WINDOWS(kernel, taps, channels, program, ...)                                         \
    do {                                                                                           \
        const size_t fewest = fewest_windows(LANES, taps, channels);                               \
        if (fewest == 1 && (program)->windows == 1)                                                \
            kernel(program, __VA_ARGS__, (struct shape){taps, channels, 1});                       \
        else if (fewest <= 2 && (program)->windows == 2)                                           \
            kernel(program, __VA_ARGS__, (struct shape){taps, channels, 2});                       \
        else if (fewest <= 4 && (program)->windows == 4)                                           \
            kernel(program, __VA_ARGS__, (struct shape){taps, channels, 4});                       \
        else                                                                                       \
            kernel(program, __VA_ARGS__, (struct shape){taps, channels, MOST_WINDOWS});            \
    } while (0)

static void lerp_columns_direct(const struct group_program *program, const uint8_t *row,
                                size_t ahead, float *const out[3]) {
    if (program->channels == 1)
        WITH_WINDOWS(lerp_groups, 2, 1, program, row, ahead, out);
    else if (program->channels == 2)
        WITH_WINDOWS(lerp_groups, 2, 2, program, row, ahead, out);
    else
        WITH_WINDOWS(lerp_groups, 2, 3, program, row, ahead, out);
}

/* The first rounding leaves the rows 8 times too large, and the last one undoes that. Each step
 * down must wait for the one before, so the next group's steps across are taken between them. */
SPECIALISED void lerp_both_ways(const struct group_program *program, const struct direct_rows *rows,
                                float *const channels[3], struct shape shape) {
    const struct direct_rows from = *rows;
    const struct half_factor down = half_factor(splat_f32(from.weights[0] * 8192));
    const struct half_factor scale = half_factor(splat_f32(0x1p-3f));
    const float *times_8192 = program->weights[0], *times_8191 = program->weights[1];
    float *const out[3] = {channels[0], channels[1], channels[2]};
    struct group group = {program->starts, (const void *)program->selects};
    mm_integers pairs[6];
    f32v v[6], steps[3], top[3]; /* `v` has the top row's channels, and then the bottom row's */
    FOR_EACH(row, 2) load_pairs(from.rows[row], from.ahead, group, shape, pairs + 3 * row);
    sum_pairs(pairs, times_8192, times_8191, 1, 6, v);
    for (size_t i = 0, count = program->count; i < count; i += LANES) {
        group = next_group(group, shape);
        load_pairs(from.rows[0], from.ahead, group, shape, pairs);
        FOR_EACH(n, 6) v[n] = split_shrinking_f32(v[n]);
        FOR_EACH(c, 3) steps[c] = v[3 + c] - v[c], top[c] = v[c];
        load_pairs(from.rows[1], from.ahead, group, shape, pairs + 3);
        FOR_EACH(c, 3) steps[c] = split_shrinking_f32(steps[c]);
        sum_pairs(pairs, times_8192 + i + LANES, times_8191 + i + LANES, 1, 3, v);
        FOR_EACH(c, 3) top[c] += split_product_f32(steps[c], down);
        sum_pairs(pairs + 3, times_8192 + i + LANES, times_8191 + i + LANES, 1, 3, v + 3);
        FOR_EACH(c, 3) store_f32(out[c] + i, split_product_f32(top[c], scale));
    }
}

static void lerp_sparse_pixels(const struct group_program *program, const struct direct_rows *rows,
                               float *const out[3]) {
    WITH_WINDOWS(lerp_both_ways, 2, 3, program, rows, out);
}

SPECIALISED void cubic_groups(const struct group_program *program, const struct direct_rows *rows,
                              float *const out[3], struct shape shape) {
    const size_t first_word = group_vectors(shape.taps, shape.channels) - shape.channels;
    const struct direct_rows from = *rows;
    const float *const weights[4] = {program->weights[0], program->weights[1], program->weights[2],
                                     program->weights[3]};
    struct group group = {program->starts, (const void *)program->selects};
    for (size_t i = 0, count = program->count; i < count; i += LANES) {
        f32v sums[3] = {0};
#pragma GCC unroll 1
        for (size_t row = 0; row < 4; row++) {
            mm_integers words[4];
            load_slots(from.rows[row], from.ahead, group, shape, words);
            for (int tap = 0; tap < 4; tap++) {
                const f32v weight = load_f32(weights[tap] + i) * from.weights[row];
                for (size_t c = 0; c < shape.channels; c++)
                    sums[c] += to_f32(pick_byte_i32((i32v)words[first_word + c], tap)) * weight;
            }
        }
        for (size_t c = 0; c < shape.channels; c++)
            store_f32(out[c] + i, round_half_f32(clamp_f32(sums[c], 0, 255)));
        group = next_group(group, shape);
    }
}

static void cubic_direct(const struct group_program *program, const struct direct_rows *rows,
                         float *const out[3]) {
    if (program->channels == 1)
        WITH_WINDOWS(cubic_groups, 4, 1, program, rows, out);
    else if (program->channels == 2)
        WITH_WINDOWS(cubic_groups, 4, 2, program, rows, out);
    else
        WITH_WINDOWS(cubic_groups, 4, 3, program, rows, out);
}

void EVFW_TIERED(preproc_override_direct)(struct row_kernels *kernels) {
    kernels->group_lanes = LANES;
    kernels->lerp_columns_direct = lerp_columns_direct;
    kernels->lerp_sparse_pixels = lerp_sparse_pixels;
    kernels->cubic_direct = cubic_direct;
}
#endif
