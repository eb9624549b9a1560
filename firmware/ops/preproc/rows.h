/* The row kernels. They only compute: each takes one channel of one row, in scratch.
 *
 * A kernel may work on up to ROW_SLACK elements past `count`, so none has a tail to handle. Only
 * `gather`, `box_add` and the direct kernels read the caller's memory, and `copy_runs` writes it;
 * they stay exactly inside it. Other kernels are given the output only where their slack fits.
 * Likewise the filters are given a source row only where its slack is still in the frame. */
#pragma once

#include <stdbool.h>

#include "common/tier.h"
#include "descriptor.h"

enum { ROW_SLACK = 64, MAX_GATHER_WINDOW = 128, INTERLEAVE_BLOCK = 64 };

/* Picks a crop's taps out of a source row. Each step reads one window of the row and shuffles it.
 */
struct gather_step {
    uint16_t window; /* where it starts in the row */
    uint16_t first;  /* its first index; it goes on to the next step's */
};

struct gather_program {
    const struct gather_step *steps; /* followed by one that only marks the end */
    size_t step_count;
    const uint8_t *indices; /* within each step's window */
    size_t tap_count, longest_step;
    unsigned window, pixel_bytes;
    uint8_t *pixels; /* with an index for each byte: room for the taps before their channels part */
};

/* The steps that a tier's gather can run. */
struct gather_shape {
    unsigned window, alignment; /* of the bytes that a step reads */
    unsigned indices;           /* the most in one step */
    bool indexes_bytes;         /* an index for each byte of a pixel, and not only for its first */
};

/* The direct kernels make a group of samples at a time, one in each lane. They load equal windows
 * of a source row, each of which serves as many consecutive samples. Shuffles then give every
 * sample a slot, of four bytes in each of one, two or four vectors. The slot ends with the sample's
 * taps, channel by channel.
 *
 * In a wide group, a permute reaches a whole window, and shuffle n makes the nth four bytes of
 * every slot. In a narrow one, the windows themselves fill the vectors: the first half of them go
 * to the vectors' lower halves, and the rest to their upper ones. A shuffle stays within each half.
 */
enum { NARROW_GROUP = 8, WIDE_GROUP = 16, MOST_WINDOWS = 8 };
enum { GROUP_RUN = 32 }; /* a kernel may take this many samples at once, so there are whole runs */

static inline size_t group_vectors(size_t taps, size_t channels) {
    return taps * channels <= 4 ? 1 : taps * channels <= 8 ? 2 : 4;
}

static inline size_t fewest_windows(size_t lanes, size_t taps, size_t channels) {
    return lanes == WIDE_GROUP ? 1 : 2 * group_vectors(taps, channels);
}

struct group_program {
    const uint16_t *starts; /* of each group's windows in the row */
    const uint8_t *selects; /* each group's shuffles */
    float *const *weights;  /* as `lerp_columns` and `cubic` take them */
    size_t count;           /* of samples */
    unsigned channels, windows;
};

struct direct_rows {
    const uint8_t *rows[4];
    float weights[4]; /* a bilinear sample has one fraction and two rows */
    size_t ahead;     /* as for `gather` */
};

/* The antialiasing filters. A sample is (WEIGHT_HALF + sum of pixel * weight) >> WEIGHT_BITS,
 * saturated. The pass across takes FILTER_BATCH rows, so that each can have a vector lane, and
 * FILTER_STRIP samples at a time, so that their taps stay in the first cache. */
enum { WEIGHT_BITS = 22, WEIGHT_HALF = 1 << (WEIGHT_BITS - 1) };
enum { FILTER_BATCH = 8, FILTER_STRIP = 32, BLEND_ROWS = 16 };

/* For two neighbouring taps. Each weight is high * 65536 + low. */
struct weight_pair {
    int16_t low[2], high[2];
};

static inline int32_t whole_weight(const struct weight_pair *pairs, size_t tap) {
    return pairs[tap / 2].high[tap % 2] * 0x10000 + pairs[tap / 2].low[tap % 2];
}

/* The pairs of pixels that one sample reads. Neither end falls from one sample to the next. */
struct pair_range {
    uint16_t first, end;
};

/* One sample's weights, each as (coarse << FINE_BITS) + fine, and followed by zeros. The upper half
 * of `start` + the sum of pixel * coarse is the sample, unless the lower half is below `margin`. */
enum { FINE_BITS = WEIGHT_BITS - 16, MAX_ESTIMATE_PAIRS = 10 };
struct estimate {
    int32_t start, margin;
    int16_t coarse[2 * MAX_ESTIMATE_PAIRS], fine[2 * MAX_ESTIMATE_PAIRS];
};

struct filter_program {
    const struct pair_range *ranges;
    const struct weight_pair *weights; /* for every pair of every range, in order */
    const struct estimate *estimates;  /* for every sample, or NULL */
    size_t count, channels, most_pairs;
    size_t channel_pitch; /* of the results: whole strips */
    void *transposed;     /* room for 16 bits of each byte that one strip of a batch reads */
};

/* A weight as three signed bytes, lowest first. A negative one borrows from the next. */
enum { WEIGHT_DIGITS = 3 };
static inline uint32_t weight_digits(int32_t weight) {
    return ((uint32_t)weight + 0x8080) ^ 0x8080;
}

/* Another form of the pass across. A block is a few consecutive samples of one row, with a lane for
 * each channel of each. All their taps lie in one window of the row. */
enum { BLOCK_LANES = 16, BLOCK_WINDOW = 128 };
struct block {
    uint16_t window, quads; /* where it starts in the row, and how many it has */
};

/* Four taps for each lane, with a byte for each: its place in the window, and its weight. */
struct block_quad {
    uint32_t places[BLOCK_LANES], digits[WEIGHT_DIGITS][BLOCK_LANES];
};

struct block_program {
    const struct block *blocks;
    const struct block_quad *quads; /* of every block, in order */
    size_t count, lanes;            /* of blocks, and of the lanes that each one uses */
};

/* Some of a sample's rows. If it has more, the sums are carried from one blend to the next. */
struct row_blend {
    const uint8_t *rows[BLEND_ROWS];
    const struct weight_pair *weights;
    size_t pairs;
    bool resumes, finishes;
};

struct affine {
    float offset, multiplier;
    float quantization_multiplier; /* for INT8, all three are already rounded to binary16 */
    int32_t zero_point;
};

struct color_matrix {
    int32_t y0, ky, r_kv, g_ku, g_kv, b_ku;
};

/* For each byte made from INTERLEAVE_BLOCK bytes of three channels: channel * 64 + its offset. */
typedef uint8_t interleave_order[3 * INTERLEAVE_BLOCK];

/* The address need not be in any buffer, so it is never made by pointer arithmetic. */
static inline void prefetch_ahead(const uint8_t *pointer, size_t ahead) {
#if defined(__AVX512F__) && !defined(__AVX512VBMI__)
    __builtin_prefetch((const void *)((uintptr_t)pointer + ahead), 0, 2); /* Skylake: only to L2 */
#else
    prefetch((uintptr_t)pointer + ahead);
#endif
}

/* A sample is a long chain of steps, and a CPU cannot look far enough ahead to overlap many such
 * chains. So each step is written for several vectors before the next step. */
#define FOR_EACH(n, vectors) for (size_t n = 0; n < (vectors); n++)

typedef void convert_fn(const float *values, const struct affine *affine, void *out, size_t count);

struct row_kernels {
    /* Taps are `sparse` when there are fewer of them than columns that they spread over. */
    struct gather_shape (*gather_shape)(unsigned pixel_bytes, bool sparse);
    /* Byte n of each tap's pixel goes to out[n]. The same part of the row that lies `ahead` bytes
     * further on is worth prefetching. */
    void (*gather)(const struct gather_program *program, const uint8_t *row, size_t ahead,
                   uint8_t *const out[3]);

    /* Sampling. `pairs` and `quads` hold two and four taps for each pixel. `fractions` holds
     * each column's fraction times 8192 and times 8191. */
    void (*lerp_columns)(const uint8_t *pairs, float *const fractions[2], float *out, size_t count);
    /* With `are_steps_normal`, no step from a sample below a quarter is subnormal. */
    void (*lerp_rows)(const float *top, const float *bottom, float fraction, bool are_steps_normal,
                      float *out, size_t count);
    void (*lerp_rows_to_bytes)(const float *top, const float *bottom, float fraction, bool rounds,
                               uint8_t *out, size_t count);
    void (*mean)(const uint8_t *top_pairs, const uint8_t *bottom_pairs, float *out, size_t count);
    void (*mean_to_bytes)(const uint8_t *top_pairs, const uint8_t *bottom_pairs, bool rounds,
                          uint8_t *out, size_t count);
    void (*cubic)(const uint8_t *const quads[4], float *const column_weights[4],
                  const float row_weights[4], float *out, size_t count);
    /* Adds up `count` bytes of each row, from `start`. It makes exactly that many totals. */
    void (*box_add)(const uint8_t *const *rows, size_t row_count, size_t start, size_t count,
                    uint16_t *totals);
    void (*box_divide)(const int32_t *sums, const float *column_taps, float row_taps, float *out,
                       size_t count);

    /* The direct kernels gather and sample in one pass. A tier has all of them or none.
     * `lerp_sparse_pixels` is for three channels. It also goes between the rows, as `lerp_rows`
     * does with `are_steps_normal`. */
    unsigned group_lanes;
    void (*lerp_columns_direct)(const struct group_program *program, const uint8_t *row,
                                size_t ahead, float *const out[3]);
    void (*lerp_sparse_pixels)(const struct group_program *program, const struct direct_rows *rows,
                               float *const out[3]);
    void (*cubic_direct)(const struct group_program *program, const struct direct_rows *rows,
                         float *const out[3]);

    /* Reads whole pixels. In `out`, a row's channels follow one another, and then the next row's.
     */
    void (*filter_across)(const struct filter_program *program,
                          const uint8_t *const rows[FILTER_BATCH], size_t ahead, uint8_t *out);
    void (*filter_down)(const struct row_blend *blend, int32_t *sums, uint8_t *out, size_t count);
    bool uses_estimates; /* `filter_across` is faster with them */
    /* If a tier has it, it is faster than `filter_across`. Its lines hold whole pixels, so the tier
     * also has `separate`, which parts the channels of pixels of two or three bytes. */
    void (*filter_blocks)(const struct block_program *program,
                          const uint8_t *const rows[FILTER_BATCH], size_t ahead, uint8_t *out,
                          size_t pitch);
    void (*separate)(const uint8_t *pixels, size_t pixel_bytes, uint8_t *const channels[3],
                     size_t count);

    void (*to_bytes)(const float *values, bool rounds, uint8_t *out, size_t count);
    void (*to_floats)(const uint8_t *bytes, float *out, size_t count);
    void (*yuv_to_rgb)(const uint8_t *const yuv[3], const struct color_matrix *matrix,
                       uint8_t *const rgb[3], size_t count);

    /* Output. UINT8 has no converter: its samples are made as bytes. */
    convert_fn *convert[DTYPE_COUNT];
    void (*look_up)(const uint8_t *bytes, const uint8_t table[256], uint8_t *out, size_t count);
    void (*add_constant)(const uint8_t *bytes, uint8_t constant, uint8_t *out, size_t count);
    void (*interleave)(const uint8_t *const channels[3], const interleave_order order, uint8_t *out,
                       size_t channel_bytes);
    /* Cuts `source` into runs, and stores them `stride` bytes apart. */
    void (*copy_runs)(const uint8_t *source, size_t run_bytes, size_t runs, uint8_t *out,
                      size_t stride);
#if defined(__aarch64__)
    bool lerps_in_halves;
#endif
};

/* If so, `fractions[1]` holds the fractions themselves in binary16, and so do the rows that
 * `lerp_columns` makes: only `lerp_rows` and `lerp_rows_to_bytes` can read those. */
static inline bool lerps_in_halves(const struct row_kernels *kernels) {
#if defined(__aarch64__)
    return kernels->lerps_in_halves;
#else
    (void)kernels;
    return false;
#endif
}

typedef void row_kernels_fn(struct row_kernels *kernels);

/* Fills the table with the portable kernels, then with this tier's overrides. */
EVFW_ALL_TIERS(row_kernels_fn, preproc_rows);

/* Each is in the file rows_<name>.c. */
row_kernels_fn EVFW_TIERED(preproc_override_vector), EVFW_TIERED(preproc_override_avx2),
    EVFW_TIERED(preproc_override_direct), EVFW_TIERED(preproc_override_filters_avx2),
    EVFW_TIERED(preproc_override_avx512), EVFW_TIERED(preproc_override_filters_avx512),
    EVFW_TIERED(preproc_override_neon), EVFW_TIERED(preproc_override_neonfp16);
