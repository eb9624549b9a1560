/* The row kernels in portable C. */
#include "rows.h"

#include "common/floats.h"

static struct gather_shape gather_shape(unsigned pixel_bytes, bool sparse) {
    (void)pixel_bytes, (void)sparse;
    return (struct gather_shape){
        .window = MAX_GATHER_WINDOW, .alignment = 1, .indices = UINT16_MAX};
}

static void gather(const struct gather_program *program, const uint8_t *row, size_t ahead,
                   uint8_t *const out[3]) {
    const uint8_t *indices = program->indices;
    for (size_t i = 0; i < program->step_count; i++) {
        const uint8_t *window = row + program->steps[i].window;
        size_t first = program->steps[i].first, end = program->steps[i + 1].first;
        prefetch_ahead(window, ahead);
        for (size_t byte = 0; byte < program->pixel_bytes; byte++) {
            uint8_t *restrict channel = out[byte];
            for (size_t tap = first; tap < end; tap++)
                channel[tap] = window[indices[tap] + byte];
        }
    }
}

/* An integer times a binary16 fraction is a multiple of 2^-24, so splitting is enough here. */
static void lerp_columns(const uint8_t *restrict pairs, float *const fractions[2],
                         float *restrict out, size_t count) {
    for (size_t i = 0; i < count; i++) {
        float left = pairs[2 * i], right = pairs[2 * i + 1];
        out[i] = split_half(left + split_half((right - left) * (fractions[0][i] / 8192)));
    }
}

static inline float lerp(float top, float bottom, float fraction) {
    return split_half(top + round_half(split_half(bottom - top) * fraction));
}

static void lerp_rows(const float *restrict top, const float *restrict bottom, float fraction,
                      bool are_steps_normal, float *restrict out, size_t count) {
    (void)are_steps_normal;
    for (size_t i = 0; i < count; i++)
        out[i] = lerp(top[i], bottom[i], fraction);
}

static inline uint8_t saturate_u8(int32_t x) {
    return (uint8_t)(x < 0 ? 0 : x > 255 ? 255 : x);
}

static inline uint8_t to_byte(float sample, bool rounds) {
    return saturate_u8(rounds ? round_even(sample) : (int32_t)sample);
}

static void lerp_rows_to_bytes(const float *restrict top, const float *restrict bottom,
                               float fraction, bool rounds, uint8_t *restrict out, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = to_byte(lerp(top[i], bottom[i], fraction), rounds);
}

static inline uint16_t sum_of_four(const uint8_t *top_pair, const uint8_t *bottom_pair) {
    uint16_t top, bottom;
    memcpy(&top, top_pair, sizeof top);
    memcpy(&bottom, bottom_pair, sizeof bottom);
    return (uint16_t)((top & 0xFF) + (top >> 8) + (bottom & 0xFF) + (bottom >> 8));
}

/* With fractions of one half, every step of a bilinear sample is exact in binary16. */
static void mean(const uint8_t *restrict top, const uint8_t *restrict bottom, float *restrict out,
                 size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = (float)sum_of_four(top + 2 * i, bottom + 2 * i) * 0.25f;
}

static void mean_to_bytes(const uint8_t *restrict top, const uint8_t *restrict bottom, bool rounds,
                          uint8_t *restrict out, size_t count) {
    uint16_t one = rounds;
    for (size_t i = 0; i < count; i++) {
        uint16_t sum = sum_of_four(top + 2 * i, bottom + 2 * i);
        uint16_t biased = (uint16_t)(sum + one + (sum >> 2 & one)); /* ties go to even */
        out[i] = (uint8_t)(biased >> 2);
    }
}

static inline float clamp(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}

static void cubic(const uint8_t *const quads[4], float *const column_weights[4],
                  const float row_weights[4], float *restrict out, size_t count) {
    for (size_t i = 0; i < count; i++) {
        float sum = 0;
        for (size_t row = 0; row < 4; row++)
            for (size_t tap = 0; tap < 4; tap++)
                sum += quads[row][4 * i + tap] * (column_weights[tap][i] * row_weights[row]);
        out[i] = round_half(clamp(sum, 0, 255));
    }
}

SPECIALISED void add_rows(const uint8_t *const *rows, size_t row_count, size_t start, size_t count,
                          uint16_t *restrict totals) {
    for (size_t i = 0; i < count; i++) {
        uint16_t total = 0;
        for (size_t row = 0; row < row_count; row++)
            total += rows[row][start + i];
        totals[i] = total;
    }
}

/* With a constant number of rows, the compiler can vectorise. */
static void box_add(const uint8_t *const *rows, size_t row_count, size_t start, size_t count,
                    uint16_t *totals) {
#pragma GCC unroll 16
    for (size_t constant = 0; constant <= PREPROC_MAX_BOX_TAPS; constant++)
        if (row_count == constant)
            add_rows(rows, constant, start, count, totals);
}

/* A mean is zero or at least 1/64, so it is never subnormal. */
static void box_divide(const int32_t *restrict sums, const float *restrict column_taps,
                       float row_taps, float *restrict out, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = split_half((float)sums[i] / (column_taps[i] * row_taps));
}

/* A column's bytes from every row are put side by side, so that the compiler can vectorise. */
static inline void filter_pixels(const struct filter_program *program,
                                 const uint8_t *const rows[FILTER_BATCH], uint8_t *restrict out,
                                 size_t channels) {
    const size_t lanes = channels * FILTER_BATCH, pitch = program->channel_pitch;
    const struct pair_range *ranges = program->ranges;
    const struct weight_pair *weights = program->weights;
    uint8_t *restrict transposed = program->transposed;
    for (size_t strip = 0, end; strip < program->count; strip = end) {
        end = strip + FILTER_STRIP < program->count ? strip + FILTER_STRIP : program->count;
        const size_t first = ranges[strip].first;
        for (size_t byte = 0; byte < 2 * channels * (ranges[end - 1].end - first); byte++)
            for (size_t row = 0; row < FILTER_BATCH; row++)
                transposed[byte * FILTER_BATCH + row] = rows[row][2 * channels * first + byte];
        for (size_t i = strip; i < end; i++) {
            const uint8_t *pixels = transposed + 2 * (ranges[i].first - first) * lanes;
            int32_t sums[3 * FILTER_BATCH];
            for (size_t lane = 0; lane < lanes; lane++)
                sums[lane] = WEIGHT_HALF;
            for (size_t pair = ranges[i].first; pair < ranges[i].end; pair++) {
                int32_t left = whole_weight(weights, 0), right = whole_weight(weights, 1);
#pragma GCC unroll 1
                for (size_t lane = 0; lane < lanes; lane++)
                    sums[lane] += pixels[lane] * left + pixels[lanes + lane] * right;
                weights++;
                pixels += 2 * lanes;
            }
            for (size_t channel = 0; channel < channels; channel++)
                for (size_t row = 0; row < FILTER_BATCH; row++)
                    out[(row * channels + channel) * pitch + i] =
                        saturate_u8(sums[channel * FILTER_BATCH + row] >> WEIGHT_BITS);
        }
    }
}

static void filter_across(const struct filter_program *program,
                          const uint8_t *const rows[FILTER_BATCH], size_t ahead, uint8_t *out) {
    (void)ahead;
    if (program->channels == 1)
        filter_pixels(program, rows, out, 1);
    else if (program->channels == 2)
        filter_pixels(program, rows, out, 2);
    else
        filter_pixels(program, rows, out, 3);
}

static void filter_down(const struct row_blend *blend, int32_t *restrict sums,
                        uint8_t *restrict out, size_t count) {
    for (size_t i = 0; !blend->resumes && i < count; i++)
        sums[i] = WEIGHT_HALF;
    for (size_t tap = 0; tap < 2 * blend->pairs; tap += 2) {
        const uint8_t *upper = blend->rows[tap], *lower = blend->rows[tap + 1];
        int32_t above = whole_weight(blend->weights, tap);
        int32_t below = whole_weight(blend->weights, tap + 1);
        for (size_t i = 0; i < count; i++)
            sums[i] += upper[i] * above + lower[i] * below;
    }
    for (size_t i = 0; blend->finishes && i < count; i++)
        out[i] = saturate_u8(sums[i] >> WEIGHT_BITS);
}

static void to_bytes(const float *restrict values, bool rounds, uint8_t *restrict out,
                     size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = to_byte(values[i], rounds);
}

static void to_floats(const uint8_t *restrict bytes, float *restrict out, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = bytes[i];
}

static void yuv_to_rgb(const uint8_t *const yuv[3], const struct color_matrix *matrix,
                       uint8_t *const rgb[3], size_t count) {
    const struct color_matrix m = *matrix;
    const uint8_t *y = yuv[0], *u = yuv[1], *v = yuv[2];
    uint8_t *restrict red = rgb[0], *restrict green = rgb[1], *restrict blue = rgb[2];
    for (size_t i = 0; i < count; i++) {
        int32_t luma = m.ky * (y[i] - m.y0) + 32768, cb = u[i] - 128, cr = v[i] - 128;
        red[i] = saturate_u8((luma + m.r_kv * cr) >> 16);
        green[i] = saturate_u8((luma + m.g_ku * cb + m.g_kv * cr) >> 16);
        blue[i] = saturate_u8((luma + m.b_ku * cb) >> 16);
    }
}

static void to_int8(const float *values, const struct affine *affine, void *out, size_t count) {
    const struct affine a = *affine;
    uint8_t *restrict codes = out;
    for (size_t i = 0; i < count; i++) {
        float scaled = round_half(split_half(values[i] - a.offset) * a.multiplier);
        /* Beyond the clamp every value saturates, and a subnormal one rounds to zero. */
        float level = split_half(clamp(scaled * a.quantization_multiplier, -512, 512));
        codes[i] = saturate_u8(round_even(level) + a.zero_point + 128) ^ 0x80;
    }
}

static void to_bfloat16(const float *values, const struct affine *affine, void *out, size_t count) {
    const struct affine a = *affine;
    uint16_t *restrict codes = out;
    for (size_t i = 0; i < count; i++)
        codes[i] = (uint16_t)(float_bits((values[i] - a.offset) * a.multiplier) >> 16);
}

static void to_float16(const float *values, const struct affine *affine, void *out, size_t count) {
    const struct affine a = *affine;
    uint16_t *restrict codes = out;
    for (size_t i = 0; i < count; i++)
        codes[i] = half_bits((values[i] - a.offset) * a.multiplier);
}

static void to_float32(const float *values, const struct affine *affine, void *out, size_t count) {
    const struct affine a = *affine;
    float *restrict results = out;
    for (size_t i = 0; i < count; i++)
        results[i] = (values[i] - a.offset) * a.multiplier;
}

static void look_up(const uint8_t *restrict bytes, const uint8_t table[restrict 256],
                    uint8_t *restrict out, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = table[bytes[i]];
}

static void add_constant(const uint8_t *restrict bytes, uint8_t constant, uint8_t *restrict out,
                         size_t count) {
    for (size_t i = 0; i < count; i += ROW_SLACK)
        for (size_t lane = i; lane < i + ROW_SLACK; lane++)
            out[lane] = (uint8_t)(bytes[lane] + constant);
}

/* Every order repeats after twelve bytes. */
static void interleave(const uint8_t *const channels[3], const interleave_order order,
                       uint8_t *restrict out, size_t channel_bytes) {
    const uint8_t *sources[12];
    for (size_t byte = 0; byte < 12; byte++)
        sources[byte] = channels[order[byte] / 64] + order[byte] % 64;
    for (size_t i = 0; i < channel_bytes; i += 4)
        for (size_t byte = 0; byte < 12; byte++)
            out[3 * i + byte] = sources[byte][i];
}

/* A run is too short to pay for a call. Its last block overlaps the one before. */
static inline void copy_in_blocks(const uint8_t *source, size_t run_bytes, size_t runs,
                                  uint8_t *out, size_t stride, size_t block) {
    const size_t last = run_bytes - block;
    for (; runs; runs--, source += run_bytes, out += stride) {
        for (size_t i = 0; i < last; i += block)
            memcpy(out + i, source + i, block);
        memcpy(out + last, source + last, block);
    }
}

static void copy_runs(const uint8_t *source, size_t run_bytes, size_t runs, uint8_t *out,
                      size_t stride) {
    if (run_bytes == 96) /* the usual tile: 32 pixels of three bytes */
        copy_in_blocks(source, 96, runs, out, stride, 32);
    else if (run_bytes >= 32)
        copy_in_blocks(source, run_bytes, runs, out, stride, 32);
    else if (run_bytes >= 8)
        copy_in_blocks(source, run_bytes, runs, out, stride, 8);
    else
        copy_in_blocks(source, run_bytes, runs, out, stride, 1);
}

void EVFW_TIERED(preproc_rows)(struct row_kernels *kernels) {
    *kernels = (struct row_kernels){
        .gather_shape = gather_shape,
        .gather = gather,
        .lerp_columns = lerp_columns,
        .lerp_rows = lerp_rows,
        .lerp_rows_to_bytes = lerp_rows_to_bytes,
        .mean = mean,
        .mean_to_bytes = mean_to_bytes,
        .cubic = cubic,
        .box_add = box_add,
        .box_divide = box_divide,
        .filter_across = filter_across,
        .filter_down = filter_down,
        .to_bytes = to_bytes,
        .to_floats = to_floats,
        .yuv_to_rgb = yuv_to_rgb,
        .convert = {[INT8] = to_int8,
                    [BFLOAT16] = to_bfloat16,
                    [FLOAT16] = to_float16,
                    [FLOAT32] = to_float32},
        .look_up = look_up,
        .add_constant = add_constant,
        .interleave = interleave,
        .copy_runs = copy_runs,
    };
#if defined(EVFW_HAS_VECTORS)
    EVFW_TIERED(preproc_override_vector)(kernels);
#endif
#if defined(__AVX2__)
    EVFW_TIERED(preproc_override_avx2)(kernels);
    EVFW_TIERED(preproc_override_filters_avx2)(kernels);
#elif defined(EVFW_NEON)
    EVFW_TIERED(preproc_override_neon)(kernels);
#endif
#if defined(__AVX512F__)
    EVFW_TIERED(preproc_override_avx512)(kernels);
#endif
#if defined(__AVX512VBMI__) || (defined(__AVX2__) && !defined(__AVX512F__))
    EVFW_TIERED(preproc_override_direct)(kernels);
#endif
#if defined(__AVX512VBMI__)
    EVFW_TIERED(preproc_override_filters_avx512)(kernels);
#endif
#if defined(EVFW_NEONFP16)
    EVFW_TIERED(preproc_override_neonfp16)(kernels);
#endif
}
