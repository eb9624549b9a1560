/* The antialiasing filters' two passes, for NEON. */
#include <arm_neon.h>

#include "rows.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

_Static_assert(FILTER_BATCH == 8 && FILTER_STRIP % 16 == 0, "a row to each 16-bit lane");

/* Eight sums of high * 65536 + low. They wrap round, so 16 bits of `high` are enough. */
struct sums {
    int32x4_t low[2];
    uint16x8_t high;
};

ALWAYS_INLINE int16x4_t load_weights(const struct weight_pair *pair) {
    return vld1_s16((const int16_t *)pair);
}

ALWAYS_INLINE void add_pair(struct sums *sums, uint16x8_t first, uint16x8_t second,
                            int16x4_t weights) {
    const int16x8_t a = (int16x8_t)first, b = (int16x8_t)second;
    sums->low[0] = vmlal_lane_s16(sums->low[0], vget_low_s16(a), weights, 0);
    sums->low[1] = vmlal_high_lane_s16(sums->low[1], a, weights, 0);
    sums->high = vmlaq_lane_u16(sums->high, first, (uint16x4_t)weights, 2);
    sums->low[0] = vmlal_lane_s16(sums->low[0], vget_low_s16(b), weights, 1);
    sums->low[1] = vmlal_high_lane_s16(sums->low[1], b, weights, 1);
    sums->high = vmlaq_lane_u16(sums->high, second, (uint16x4_t)weights, 3);
}

/* The shift rounds, which stands for WEIGHT_HALF. */
ALWAYS_INLINE uint8x8_t to_samples(struct sums sums) {
    uint16x8_t upper = vuzp2q_u16((uint16x8_t)sums.low[0], (uint16x8_t)sums.low[1]) + sums.high;
    return vqrshrun_n_s16((int16x8_t)upper, WEIGHT_BITS - 16);
}

/* Three of these turn eight rows of sixteen bytes into sixteen columns of eight. */
ALWAYS_INLINE void zip_halves(const uint8x16_t in[8], uint8x16_t out[8]) {
    for (size_t n = 0; n < 4; n++) {
        out[2 * n] = vzip1q_u8(in[n], in[n + 4]);
        out[2 * n + 1] = vzip2q_u8(in[n], in[n + 4]);
    }
}

ALWAYS_INLINE void unzip_halves(const uint8x16_t in[8], uint8x16_t out[8]) {
    for (size_t n = 0; n < 4; n++) {
        out[n] = vuzp1q_u8(in[2 * n], in[2 * n + 1]);
        out[n + 4] = vuzp2q_u8(in[2 * n], in[2 * n + 1]);
    }
}

/* Makes a vector for each byte of a row, with a row in each lane. */
static void load_columns(const uint8_t *const batch[FILTER_BATCH], size_t start, size_t end,
                         size_t ahead, uint16x8_t *out) {
    const uint8_t *rows[FILTER_BATCH]; /* a copy, which the stores cannot alias */
    for (size_t n = 0; n < FILTER_BATCH; n++)
        rows[n] = batch[n];
    for (size_t at = start; at < end; at += 16) {
        uint8x16_t a[8], b[8];
        for (size_t n = 0; n < 8; n++)
            a[n] = vld1q_u8(rows[n] + at);
        for (size_t n = 0; at % 64 < 16 && n < 8; n++)
            prefetch(rows[n], at + ahead);
        zip_halves(a, b);
        zip_halves(b, a);
        zip_halves(a, b);
        for (size_t n = 0; n < 8; n++) {
            *out++ = vmovl_u8(vget_low_u8(b[n]));
            *out++ = vmovl_high_u8(b[n]);
        }
    }
}

static void store_rows(const uint8_t columns[16 * FILTER_BATCH], uint8_t *out, size_t pitch) {
    uint8x16_t a[8], b[8];
    for (size_t n = 0; n < 8; n++)
        a[n] = vld1q_u8(columns + 16 * n);
    unzip_halves(a, b);
    unzip_halves(b, a);
    unzip_halves(a, b);
    for (size_t n = 0; n < 8; n++)
        vst1q_u8(out + n * pitch, b[n]);
}

ALWAYS_INLINE void filter_pixels(const struct filter_program *program,
                                 const uint8_t *const rows[FILTER_BATCH], size_t ahead,
                                 uint8_t *out, size_t channels) {
    const struct weight_pair *weights = program->weights;
    const size_t pitch = program->channel_pitch;
    uint16x8_t *const transposed = program->transposed;
    uint8_t samples[3][FILTER_STRIP * FILTER_BATCH] = {0};
    for (size_t strip = 0; strip < program->count; strip += FILTER_STRIP) {
        const struct pair_range *ranges = program->ranges + strip;
        const size_t rest = program->count - strip, first = ranges[0].first;
        const size_t count = rest < FILTER_STRIP ? rest : FILTER_STRIP;
        load_columns(rows, 2 * channels * first, 2 * channels * ranges[count - 1].end, ahead,
                     transposed);
        for (size_t i = 0; i < count; i++) {
            const uint16x8_t *pixels = transposed + 2 * channels * (ranges[i].first - first);
            const struct weight_pair *end = weights + (ranges[i].end - ranges[i].first);
            struct sums sums[3] = {0};
            do {
                const int16x4_t pair = load_weights(weights);
                for (size_t c = 0; c < channels; c++)
                    add_pair(&sums[c], pixels[c], pixels[channels + c], pair);
                pixels += 2 * channels;
            } while (++weights < end);
            for (size_t c = 0; c < channels; c++)
                vst1_u8(samples[c] + i * FILTER_BATCH, to_samples(sums[c]));
        }
        for (size_t c = 0; c < channels; c++)
            for (size_t i = 0; i < count; i += 16)
                store_rows(samples[c] + i * FILTER_BATCH, out + c * pitch + strip + i,
                           channels * pitch);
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

ALWAYS_INLINE void carry(struct sums sums, int32_t *out) {
    vst1q_u32((uint32_t *)out, (uint32x4_t)sums.low[0] + vshll_n_u16(vget_low_u16(sums.high), 16));
    vst1q_u32((uint32_t *)out + 4, (uint32x4_t)sums.low[1] + vshll_high_n_u16(sums.high, 16));
}

static void filter_down(const struct row_blend *blend, int32_t *carried, uint8_t *out,
                        size_t count) {
    const struct weight_pair *weights = blend->weights;
    const size_t pairs = blend->pairs;
    const bool resumes = blend->resumes, finishes = blend->finishes;
    for (size_t i = 0; i < count; i += 32) {
        struct sums sums[4] = {0};
        for (size_t n = 0; resumes && n < 4; n++) {
            sums[n].low[0] = vld1q_s32(carried + i + 8 * n);
            sums[n].low[1] = vld1q_s32(carried + i + 8 * n + 4);
        }
        for (size_t pair = 0; pair < pairs; pair++) {
            const int16x4_t both = load_weights(weights + pair);
            for (size_t n = 0; n < 2; n++) {
                uint8x16_t upper = vld1q_u8(blend->rows[2 * pair] + i + 16 * n);
                uint8x16_t lower = vld1q_u8(blend->rows[2 * pair + 1] + i + 16 * n);
                add_pair(&sums[2 * n], vmovl_u8(vget_low_u8(upper)), vmovl_u8(vget_low_u8(lower)),
                         both);
                add_pair(&sums[2 * n + 1], vmovl_high_u8(upper), vmovl_high_u8(lower), both);
            }
        }
        for (size_t n = 0; n < 4; n++)
            if (finishes)
                vst1_u8(out + i + 8 * n, to_samples(sums[n]));
            else
                carry(sums[n], carried + i + 8 * n);
    }
}

void EVFW_TIERED(preproc_override_filters)(struct row_kernels *kernels) {
    kernels->filter_across = filter_across;
    kernels->filter_down = filter_down;
}
