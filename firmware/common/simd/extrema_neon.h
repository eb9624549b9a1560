#pragma once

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

static inline bool any_lane(i32v mask) {
    return vmaxvq_u32((u32v)mask);
}

static inline i32v either_is_nan(f32v a, f32v b) {
    f32v either = vmaxq_f32(a, b);
    return either != either;
}

static inline halves16 min_halves(halves16 a, halves16 b) {
    return (halves16){{vminq_u16(a.val[0], b.val[0]), vminq_u16(a.val[1], b.val[1])}};
}

static inline uint16_t least_half(halves16 halves) {
    return vminvq_u16(vminq_u16(halves.val[0], halves.val[1]));
}

static inline halves16 to_high_bytes(bytes16 bytes) {
    return join_planes((bytes16){0}, bytes);
}

static inline halves16 xor_halves(halves16 a, halves16 b) {
    return (halves16){{a.val[0] ^ b.val[0], a.val[1] ^ b.val[1]}};
}

static inline halves16 add_to_halves(halves16 halves, uint16_t term) {
    return (halves16){{halves.val[0] + term, halves.val[1] + term}};
}
