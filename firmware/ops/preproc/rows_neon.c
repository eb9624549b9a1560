/* Preproc's row kernels that need NEON's own instructions: those that move bytes or work in narrow
 * integers, and the antialiasing filters. */
#include <arm_neon.h>

#include "rows.h"

/* Sixteen taps that are not sparse lie within two registers, if each is one byte. */
static struct gather_shape gather_shape(unsigned pixel_bytes, bool sparse) {
    return (struct gather_shape){
        .window = sparse || pixel_bytes > 1 ? 64 : 32, .alignment = 1, .indices = 16};
}

static inline void gather_pixels(const struct gather_program *program, const uint8_t *row,
                                 size_t ahead, uint8_t *const channels[3], size_t pixel_bytes,
                                 bool wide) {
    const uint8_t *indices = program->indices;
    uint8_t *out[3];
    for (size_t byte = 0; byte < pixel_bytes; byte++)
        out[byte] = channels[byte];
    const struct gather_step *step = program->steps, *end = step + program->step_count;
    for (; step < end; step++) {
        const uint8_t *window = row + step->window;
        const size_t first = step->first;
        const uint8x16_t select = vld1q_u8(indices + first);
        prefetch_ahead(window, ahead);
        if (!wide) {
            vst1q_u8(out[0] + first, vqtbl2q_u8(vld1q_u8_x2(window), select));
            continue;
        }
        const uint8x16x4_t bytes = vld1q_u8_x4(window);
        for (size_t byte = 0; byte < pixel_bytes; byte++)
            vst1q_u8(out[byte] + first, vqtbl4q_u8(bytes, select + (uint8_t)byte));
    }
}

static void gather(const struct gather_program *program, const uint8_t *row, size_t ahead,
                   uint8_t *const out[3]) {
    if (program->window == 32)
        gather_pixels(program, row, ahead, out, 1, false);
    else if (program->pixel_bytes == 1)
        gather_pixels(program, row, ahead, out, 1, true);
    else if (program->pixel_bytes == 2)
        gather_pixels(program, row, ahead, out, 2, true);
    else
        gather_pixels(program, row, ahead, out, 3, true);
}

static inline uint16x8_t sums_of_four(const uint8_t *top_pairs, const uint8_t *bottom_pairs) {
    return vpadalq_u8(vpaddlq_u8(vld1q_u8(top_pairs)), vld1q_u8(bottom_pairs));
}

static void mean(const uint8_t *top, const uint8_t *bottom, float *out, size_t count) {
    for (size_t i = 0; i < count; i += 8) {
        uint16x8_t sums = sums_of_four(top + 2 * i, bottom + 2 * i);
        vst1q_f32(out + i, vcvtq_n_f32_u32(vmovl_u16(vget_low_u16(sums)), 2));
        vst1q_f32(out + i + 4, vcvtq_n_f32_u32(vmovl_high_u16(sums), 2));
    }
}

static void mean_to_bytes(const uint8_t *top, const uint8_t *bottom, bool rounds, uint8_t *out,
                          size_t count) {
    for (size_t i = 0; i < count; i += 16) {
        uint16x8_t sums[2];
        for (size_t n = 0; n < 2; n++) {
            sums[n] = sums_of_four(top + 2 * i + 16 * n, bottom + 2 * i + 16 * n);
            if (rounds) /* ties go to even */
                sums[n] += 1 + (sums[n] >> 2 & 1);
        }
        vst1q_u8(out + i, vshrn_high_n_u16(vshrn_n_u16(sums[0], 2), sums[1], 2));
    }
}

static void to_floats(const uint8_t *bytes, float *out, size_t count) {
    for (size_t i = 0; i < count; i += 8) {
        uint16x8_t wide = vmovl_u8(vld1_u8(bytes + i));
        vst1q_f32(out + i, vcvtq_f32_u32(vmovl_u16(vget_low_u16(wide))));
        vst1q_f32(out + i + 4, vcvtq_f32_u32(vmovl_high_u16(wide)));
    }
}

/* A 16.16 coefficient as whole * 65536 + fraction, so that no multiplier exceeds 16 bits. */
struct coefficient {
    int16x8_t whole, fraction;
};

struct color_sum {
    int16x8_t whole;
    int32x4_t fractions[2];
};

static inline struct coefficient split_coefficient(int32_t k) {
    int32_t whole = (k + 0x8000) >> 16;
    return (struct coefficient){vdupq_n_s16((int16_t)whole),
                                vdupq_n_s16((int16_t)(k - whole * 0x10000))};
}

static inline struct color_sum product(int16x8_t x, struct coefficient k) {
    return (struct color_sum){
        x * k.whole,
        {vmull_s16(vget_low_s16(x), vget_low_s16(k.fraction)), vmull_high_s16(x, k.fraction)}};
}

static inline struct color_sum add_product(struct color_sum sum, int16x8_t x,
                                           struct coefficient k) {
    return (struct color_sum){
        sum.whole + x * k.whole,
        {vmlal_s16(sum.fractions[0], vget_low_s16(x), vget_low_s16(k.fraction)),
         vmlal_high_s16(sum.fractions[1], x, k.fraction)}};
}

static inline uint8x8_t rounded_level(struct color_sum luma, struct color_sum chroma) {
    int16x8_t carried = vraddhn_high_s32(vraddhn_s32(luma.fractions[0], chroma.fractions[0]),
                                         luma.fractions[1], chroma.fractions[1]);
    return vqmovun_s16(luma.whole + chroma.whole + carried);
}

static inline int16x8_t load_less(const uint8_t *bytes, uint8x8_t zero_level) {
    return (int16x8_t)vsubl_u8(vld1_u8(bytes), zero_level);
}

static void yuv_to_rgb(const uint8_t *const yuv[3], const struct color_matrix *matrix,
                       uint8_t *const rgb[3], size_t count) {
    const struct coefficient ky = split_coefficient(matrix->ky),
                             r_kv = split_coefficient(matrix->r_kv),
                             g_ku = split_coefficient(matrix->g_ku),
                             g_kv = split_coefficient(matrix->g_kv),
                             b_ku = split_coefficient(matrix->b_ku);
    const uint8x8_t black = vdup_n_u8((uint8_t)matrix->y0), neutral = vdup_n_u8(128);
    const uint8_t *y = yuv[0], *u = yuv[1], *v = yuv[2];
    uint8_t *red = rgb[0], *green = rgb[1], *blue = rgb[2];
    for (size_t i = 0; i < count; i += 8) {
        struct color_sum luma = product(load_less(y + i, black), ky);
        int16x8_t cb = load_less(u + i, neutral), cr = load_less(v + i, neutral);
        vst1_u8(red + i, rounded_level(luma, product(cr, r_kv)));
        vst1_u8(green + i, rounded_level(luma, add_product(product(cb, g_ku), cr, g_kv)));
        vst1_u8(blue + i, rounded_level(luma, product(cb, b_ku)));
    }
}

/* An index beyond a quarter of the table leaves its lane as it was. */
static void look_up(const uint8_t *bytes, const uint8_t table[256], uint8_t *out, size_t count) {
    const uint8x16x4_t first = vld1q_u8_x4(table), second = vld1q_u8_x4(table + 64),
                       third = vld1q_u8_x4(table + 128), fourth = vld1q_u8_x4(table + 192);
    for (size_t i = 0; i < count; i += 16) {
        uint8x16_t index = vld1q_u8(bytes + i);
        uint8x16_t found = vqtbx4q_u8(vqtbl4q_u8(first, index), second, index - 64);
        found = vqtbx4q_u8(vqtbx4q_u8(found, third, index - 128), fourth, index - 192);
        vst1q_u8(out + i, found);
    }
}

static void interleave(const uint8_t *const channels[3], const interleave_order order, uint8_t *out,
                       size_t channel_bytes) {
    const uint8_t *first = channels[0], *second = channels[1], *third = channels[2];
    const bool byte_by_byte = order[1] == 64;
    uint8x16_t select[3]; /* the order, for channels that are 16 bytes apart */
    for (size_t n = 0; n < 3; n++) {
        uint8x16_t places = vld1q_u8(order + 16 * n);
        select[n] = (places >> 6 << 4) | (places & 15);
    }
    for (size_t i = 0; i < channel_bytes; i += 16, out += 48) {
        const uint8x16x3_t bytes = {
            {vld1q_u8(first + i), vld1q_u8(second + i), vld1q_u8(third + i)}};
        if (byte_by_byte)
            vst3q_u8(out, bytes);
        else
            for (size_t n = 0; n < 3; n++)
                vst1q_u8(out + 16 * n, vqtbl3q_u8(bytes, select[n]));
    }
}

/* The antialiasing filters' two passes. NEON multiplies one tap in each 16-bit lane. */
_Static_assert(FILTER_BATCH == 8 && FILTER_STRIP % 16 == 0, "a row to each 16-bit lane");

/* Eight sums of high * 65536 + low. They wrap round, so 16 bits of `high` are enough. */
struct sums {
    int32x4_t low[2];
    uint16x8_t high;
};

SPECIALISED int16x4_t load_weights(const struct weight_pair *pair) {
    return vld1_s16((const int16_t *)pair);
}

SPECIALISED void add_pair(struct sums *sums, uint16x8_t first, uint16x8_t second,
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
SPECIALISED uint8x8_t to_samples(struct sums sums) {
    uint16x8_t upper = vuzp2q_u16((uint16x8_t)sums.low[0], (uint16x8_t)sums.low[1]) + sums.high;
    return vqrshrun_n_s16((int16x8_t)upper, WEIGHT_BITS - 16);
}

/* Three of these turn eight rows of sixteen bytes into sixteen columns of eight. */
SPECIALISED void zip_halves(const uint8x16_t in[8], uint8x16_t out[8]) {
    for (size_t n = 0; n < 4; n++) {
        out[2 * n] = vzip1q_u8(in[n], in[n + 4]);
        out[2 * n + 1] = vzip2q_u8(in[n], in[n + 4]);
    }
}

SPECIALISED void unzip_halves(const uint8x16_t in[8], uint8x16_t out[8]) {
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
            prefetch_ahead(rows[n], at + ahead);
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

SPECIALISED void filter_pixels(const struct filter_program *program,
                               const uint8_t *const rows[FILTER_BATCH], size_t ahead, uint8_t *out,
                               size_t channels) {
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

SPECIALISED void carry(struct sums sums, int32_t *out) {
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

void EVFW_TIERED(preproc_override_neon)(struct row_kernels *kernels) {
    kernels->gather_shape = gather_shape;
    kernels->gather = gather;
    kernels->mean = mean;
    kernels->mean_to_bytes = mean_to_bytes;
    kernels->to_floats = to_floats;
    kernels->yuv_to_rgb = yuv_to_rgb;
    kernels->filter_across = filter_across;
    kernels->filter_down = filter_down;
    kernels->look_up = look_up;
    kernels->interleave = interleave;
}
