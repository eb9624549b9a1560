/* The primitives of simd.h for NEON. */
#pragma once

/* Widens every `stride`th byte from `first` on. An index beyond the table gives zero. */
static inline i32v spread_bytes(uint8x16_t bytes, int first, int stride) {
    const i32v select = (i32v){0, 1, 2, 3} * stride + (first - 256);
    return (i32v)vqtbl1q_u8(bytes, (uint8x16_t)select);
}

static inline i32v load_u8_as_i32(const uint8_t *source) {
    return spread_bytes(vld1q_u8(source), 0, 1);
}

static inline void load_u8_pairs_as_f32(const uint8_t *source, f32v *firsts, f32v *steps) {
    uint8x16_t pairs = vld1q_u8(source);
    i32v a = spread_bytes(pairs, 0, 2), b = spread_bytes(pairs, 1, 2);
    *firsts = to_f32(a);
    *steps = to_f32(b - a);
}

static inline f32v multiply_subtract_f32(f32v a, f32v b, f32v c) {
    return vfmaq_f32(-c, a, b);
}

static inline i32v pick_byte_i32(i32v vector, int byte) {
    return spread_bytes((uint8x16_t)vector, byte, 4);
}

static inline i32v round_to_i32(f32v vector) {
    return vcvtnq_s32_f32(vector);
}

/* Every AArch64 CPU converts to binary16, even one that cannot compute in it. */
static inline f32v round_half_f32(f32v vector) {
    return vcvt_f32_f16(vcvt_f16_f32(vector));
}

static inline f32v clamp_f32(f32v vector, float low, float high) {
    return vminq_f32(vmaxq_f32(vector, vdupq_n_f32(low)), vdupq_n_f32(high));
}

static inline void store_f32_as_f16(void *destination, f32v vector) {
    vst1_u16(destination, (uint16x4_t)vcvt_f16_f32(vector));
}

static inline int16x8_t pack_i16(const i32v vectors[2]) {
    return vqmovn_high_s32(vqmovn_s32(vectors[0]), vectors[1]);
}

static inline int16x8_t upper_halves(const i32v vectors[2]) {
    return vuzp2q_s16((int16x8_t)vectors[0], (int16x8_t)vectors[1]);
}

static inline void store_i32_as_u8(void *destination, const i32v vectors[4]) {
    vst1q_u8(destination, vqmovun_high_s16(vqmovun_s16(pack_i16(vectors)), pack_i16(vectors + 2)));
}

static inline void store_i32_as_i8(void *destination, const i32v vectors[4], int16_t term) {
    const int16x8_t terms = vdupq_n_s16(term);
    vst1q_s8(destination, vqmovn_high_s16(vqmovn_s16(vqaddq_s16(pack_i16(vectors), terms)),
                                          vqaddq_s16(pack_i16(vectors + 2), terms)));
}

static inline void store_upper_halves_as_u8(void *destination, const i32v vectors[4]) {
    vst1q_u8(destination,
             vqmovun_high_s16(vqmovun_s16(upper_halves(vectors)), upper_halves(vectors + 2)));
}

static inline void store_upper_halves_i32(void *destination, const i32v vectors[2]) {
    vst1q_s16(destination, upper_halves(vectors));
}

static inline f32v max_f32(f32v a, f32v b) {
    return vmaxq_f32(a, b);
}

static inline u32v min_u32(u32v a, u32v b) {
    return vminq_u32(a, b);
}

static inline u32v max_u32(u32v a, u32v b) {
    return vmaxq_u32(a, b);
}

static inline float greatest_f32(f32v vector) {
    return vmaxvq_f32(vector);
}

static inline uint32_t least_u32(u32v vector) {
    return vminvq_u32(vector);
}

static inline bool any_i32(i32v mask) {
    return vmaxvq_u32((u32v)mask);
}

static inline i32v either_nan_f32(f32v a, f32v b) {
    f32v either = vmaxq_f32(a, b);
    return either != either;
}

static inline struct f64_pair widen_f32(f32v vector) {
    return (struct f64_pair){vcvt_f64_f32(vget_low_f32(vector)), vcvt_high_f64_f32(vector)};
}

static inline struct f64_pair widen_i32(i32v vector) {
    return (struct f64_pair){vcvtq_f64_s64(vmovl_s32(vget_low_s32(vector))),
                             vcvtq_f64_s64(vmovl_high_s32(vector))};
}

static inline i32v truncate_f64(struct f64_pair pair) {
    return vmovn_high_s64(vmovn_s64(vcvtq_s64_f64(pair.first)), vcvtq_s64_f64(pair.second));
}

static inline u16x16 load_u16x16(const uint8_t *source) {
    return (u16x16){{(uint16x8_t)vld1q_u8(source), (uint16x8_t)vld1q_u8(source + 16)}};
}

static inline void store_u16x16(uint8_t *destination, u16x16 halves) {
    vst1q_u8(destination, (uint8x16_t)halves.val[0]);
    vst1q_u8(destination + 16, (uint8x16_t)halves.val[1]);
}

static inline u8x16 shuffle_u8x16(u8x16 bytes, u8x16 indices) {
    return vqtbl1q_u8(bytes, indices);
}

static inline u16x16 join_u16x16(u8x16 low, u8x16 high) {
    return (u16x16){{(uint16x8_t)vzip1q_u8(low, high), (uint16x8_t)vzip2q_u8(low, high)}};
}

static inline void split_u16x16(u16x16 halves, u8x16 *low, u8x16 *high) {
    *low = vuzp1q_u8((uint8x16_t)halves.val[0], (uint8x16_t)halves.val[1]);
    *high = vuzp2q_u8((uint8x16_t)halves.val[0], (uint8x16_t)halves.val[1]);
}

static inline u16x16 min_u16x16(u16x16 a, u16x16 b) {
    return (u16x16){{vminq_u16(a.val[0], b.val[0]), vminq_u16(a.val[1], b.val[1])}};
}

static inline uint16_t least_u16x16(u16x16 halves) {
    return vminvq_u16(vminq_u16(halves.val[0], halves.val[1]));
}

static inline u16x16 high_bytes_u16x16(u8x16 bytes) {
    return join_u16x16((u8x16){0}, bytes);
}

static inline u16x16 xor_u16x16(u16x16 a, u16x16 b) {
    return (u16x16){{a.val[0] ^ b.val[0], a.val[1] ^ b.val[1]}};
}

static inline u16x16 add_u16x16(u16x16 halves, uint16_t term) {
    return (u16x16){{halves.val[0] + term, halves.val[1] + term}};
}

static inline void widen_bf16x16(u16x16 halves, f32v parts[PARTS]) {
    for (int i = 0; i < 2; i++) {
        parts[2 * i] = (f32v)vshll_n_u16(vget_low_u16(halves.val[i]), 16);
        parts[2 * i + 1] = (f32v)vshll_high_n_u16(halves.val[i], 16);
    }
}

static inline void widen_f16x16(u16x16 halves, f32v parts[PARTS]) {
    for (int i = 0; i < 2; i++) {
        parts[2 * i] = vcvt_f32_f16((float16x4_t)vget_low_u16(halves.val[i]));
        parts[2 * i + 1] = vcvt_high_f32_f16((float16x8_t)halves.val[i]);
    }
}

static inline void widen_i8x16(const uint8_t *source, i32v parts[PARTS]) {
    int8x16_t bytes = (int8x16_t)vld1q_u8(source);
    const int16x8_t halves[2] = {vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)};
    for (int i = 0; i < 2; i++) {
        parts[2 * i] = vmovl_s16(vget_low_s16(halves[i]));
        parts[2 * i + 1] = vmovl_high_s16(halves[i]);
    }
}

static inline u16x16 upper_halves_u16x16(const i32v parts[PARTS]) {
    return (u16x16){{(uint16x8_t)upper_halves(parts), (uint16x8_t)upper_halves(parts + 2)}};
}

static inline u8x16 narrow_i8x16(const i32v parts[PARTS]) {
    return (u8x16)vqmovn_high_s16(vqmovn_s16(pack_i16(parts)), pack_i16(parts + 2));
}

static inline u8v load_u8(const uint8_t *source) {
    return vld1q_u8(source);
}

static inline u8v min_u8(u8v a, u8v b) {
    return vminq_u8(a, b);
}

static inline u8v max_u8(u8v a, u8v b) {
    return vmaxq_u8(a, b);
}

static inline u8v subtract_saturating_u8(u8v a, u8v b) {
    return vqsubq_u8(a, b);
}

static inline lane_set lanes_of_i8(i8v mask) {
    const uint8x8_t nibbles = vshrn_n_u16((uint16x8_t)mask, 4);
    return vget_lane_u64(vreinterpret_u64_u8(nibbles), 0) & 0x1111111111111111u;
}

static inline lane_set above_u8(u8v a, u8v b) {
    return lanes_of_i8((i8v)(a > b));
}

static inline uint32_t first_lane(lane_set lanes) {
    return (uint32_t)__builtin_ctzll(lanes) / BITS_PER_LANE;
}

static inline f32x8 load_i8_as_f32x8(const int8_t *source) {
    const int16x8_t codes = vmovl_s8(vld1_s8(source));
    return (f32x8){{to_f32(vmovl_s16(vget_low_s16(codes))), to_f32(vmovl_high_s16(codes))}};
}

static inline float sum_f32x8(f32x8 x) {
    const float32x4_t four = x.parts[0] + x.parts[1];
    return vpadds_f32(vget_low_f32(four) + vget_high_f32(four));
}

static const uint32x4_t LOW_LANES = {1, 2, 4, 8}, HIGH_LANES = {16, 32, 64, 128};

static inline f32x8 keep_f32x8(f32x8 x, uint8_t bits) {
    const uint32x4_t all = vdupq_n_u32(bits);
    return (f32x8){{(f32v)((u32v)x.parts[0] & vtstq_u32(all, LOW_LANES)),
                    (f32v)((u32v)x.parts[1] & vtstq_u32(all, HIGH_LANES))}};
}

static inline uint8_t above_f32x8(f32x8 a, f32x8 b) {
    return (uint8_t)vaddvq_u32((vcgtq_f32(a.parts[0], b.parts[0]) & LOW_LANES) |
                               (vcgtq_f32(a.parts[1], b.parts[1]) & HIGH_LANES));
}

static inline float square_root(float x) {
    return vget_lane_f32(vsqrt_f32(vdup_n_f32(x)), 0);
}

static inline i16v load_u8_as_i16(const uint8_t *source) {
    return (i16v)vmovl_u8(vld1_u8(source));
}

static inline i16v load_u8_twice_as_i16(const uint8_t *source) {
    uint32_t four;
    memcpy(&four, source, sizeof four);
    uint8x8_t samples = vreinterpret_u8_u32(vdup_n_u32(four));
    return (i16v)vmovl_u8(vzip1_u8(samples, samples));
}

static inline void store_three_i16_as_u8(uint8_t *destination, i16v r, i16v g, i16v b) {
    uint8x8x3_t channels = {
        {vqmovun_s16((int16x8_t)r), vqmovun_s16((int16x8_t)g), vqmovun_s16((int16x8_t)b)}};
    vst3_u8(destination, channels);
}

static inline i32v load_u16_as_i32(const uint16_t *source) {
    return (i32v)vmovl_u16(vld1_u16(source));
}

static inline void store_i32_as_u16(uint16_t *destination, i32v vector) {
    vst1_u16(destination, vmovn_u32((uint32x4_t)vector));
}

static inline void store_three_f32(float *destination, f32v x, f32v y, f32v z) {
    float32x4x3_t coordinates = {{(float32x4_t)x, (float32x4_t)y, (float32x4_t)z}};
    vst3q_f32(destination, coordinates);
}

static inline f32v positive_nans_f32(f32v vector) {
    return vector; /* Arm makes no other kind */
}

#define shift_rounding_i16 vrshrq_n_s16

static inline i16v multiply_q15_i16(i16v vector, int16_t factor) {
    return vqrdmulhq_n_s16(vector, factor);
}

static inline i32v add_products_i16(i32v sums, i16v a, i16v b) {
    return vmlal_high_s16(vmlal_s16(sums, vget_low_s16(a), vget_low_s16(b)), a, b);
}

static inline int64_t sum_i32(i32v vector) {
    return vaddlvq_s32(vector);
}

static inline i16v load_binomials_i16(const uint8_t *source) {
    return (i16v)vpadalq_u8(vpaddlq_u8(vld1q_u8(source)), vld1q_u8(source + 1));
}

enum { BLEND_SIGN = 1 };

static inline i16v load_blends_i16(const uint8_t *source, int32_t weight) {
    const uint16x8_t left = vmull_u8(vld1_u8(source), vdup_n_u8(128 - weight));
    return (i16v)vmlal_u8(left, vld1_u8(source + 1), vdup_n_u8(weight));
}
