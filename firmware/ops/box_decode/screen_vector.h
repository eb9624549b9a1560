/* The screen in AVX2 or NEON. Few values pass, so several vectors share one test. */
#pragma once

#include "common/simd/simd.h"

enum { VECTOR = sizeof(i32v), TOGETHER = 4 };

typedef int8_t i8v __attribute__((vector_size(VECTOR)));
typedef int16_t i16v __attribute__((vector_size(VECTOR)));
typedef uint16_t u16v __attribute__((vector_size(VECTOR)));

/* One bit in every BITS_PER_BYTE, for each byte of a comparison's result. */
#if defined(EVFW_NEON)
enum { BITS_PER_BYTE = 4 };
static inline uint64_t bits_of(i8v passed) {
    const uint8x8_t nibbles = vshrn_n_u16((uint16x8_t)passed, 4);
    return vget_lane_u64(vreinterpret_u64_u8(nibbles), 0) & 0x1111111111111111;
}
#else
enum { BITS_PER_BYTE = 1 };
static inline uint64_t bits_of(i8v passed) {
    return (uint32_t)_mm256_movemask_epi8((__m256i)passed);
}
#endif

static inline i16v halves_pass(u16v halves, int16_t below) {
    const i16v bits = (i16v)halves;
    return (bits ^ (bits >> 15 & INT16_MAX)) > below;
}

/* All ones in the bytes of each value that passes. */
SPECIALISED i8v passing(const struct screen *screen, const uint8_t *at, enum stored_as stored_as) {
    const i32v bits = load_i32(at);
    if (stored_as == AS_INT8)
        return (i8v)bits > (int8_t)screen->below;
    if (stored_as == AS_FLOAT32)
        return (i8v)((bits ^ (bits >> 31 & INT32_MAX)) > screen->below);
    const int16_t below = (int16_t)screen->below;
    if (stored_as == AS_BFLOAT16)
        return (i8v)halves_pass((u16v)bits, below);
    const u16v low = (u16v)bits, high = (u16v)load_i32(at + screen->grid.plane);
    const u16v even = (u16v)halves_pass(high << 8 | (low & 0xFF), below);
    const u16v odd = (u16v)halves_pass((high & 0xFF00) | low >> 8, below);
    return (i8v)(even >> 8 | odd << 8);
}

/* For pixels of a vector or more. The last vector of each overlaps the one before. */
SPECIALISED void screen_wide(const struct screen *screen, const uint8_t *row, uint8_t *marks,
                             size_t bytes, enum stored_as stored_as) {
    const size_t step = screen->grid.pixel_step, last = bytes - VECTOR;
    size_t pixel = 0;
    for (; pixel + TOGETHER <= screen->extent.pixels; pixel += TOGETHER) {
        const uint8_t *at = row + pixel * step;
        i8v passed[TOGETHER];
        for (size_t i = 0; i < TOGETHER; i++)
            passed[i] = passing(screen, at + i * step + last, stored_as);
        for (size_t offset = 0; offset < last; offset += VECTOR)
            for (size_t i = 0; i < TOGETHER; i++)
                passed[i] |= passing(screen, at + i * step + offset, stored_as);
        if (bits_of(passed[0] | passed[1] | passed[2] | passed[3]))
            for (size_t i = 0; i < TOGETHER; i++)
                marks[pixel + i] |= bits_of(passed[i]) != 0;
    }
    screen_plainly(screen, row, marks, pixel, stored_as);
}

/* How narrow pixels lie in one vector. */
struct packing {
    size_t pixels;
    i8v used;
    uint8_t pixel_of[VECTOR];
};

static inline void pack(struct packing *packing, size_t bytes, size_t step) {
    *packing = (struct packing){0};
    for (size_t start = 0; start <= VECTOR - bytes; start += step, packing->pixels++)
        for (size_t i = start; i < start + bytes; i++) {
            packing->used[i] = -1;
            packing->pixel_of[i] = (uint8_t)packing->pixels;
        }
}

static inline void mark_packed(const struct packing *packing, i8v passed, uint8_t *marks) {
    for (uint64_t bits = bits_of(passed & packing->used); bits; bits &= bits - 1)
        marks[packing->pixel_of[__builtin_ctzll(bits) / BITS_PER_BYTE]] = 1;
}

SPECIALISED void screen_narrow(const struct screen *screen, const uint8_t *row, uint8_t *marks,
                               const struct packing *packing, enum stored_as stored_as) {
    const size_t each = packing->pixels, step = each * screen->grid.pixel_step;
    const size_t room = (size_t)(screen->end - row), reach = screen->grid.plane + VECTOR;
    size_t pixel = 0, offset = 0;
    for (; pixel + TOGETHER * each <= screen->extent.pixels &&
           reach <= room - (offset + (TOGETHER - 1) * step);
         pixel += TOGETHER * each, offset += TOGETHER * step) {
        i8v passed[TOGETHER];
        for (size_t i = 0; i < TOGETHER; i++)
            passed[i] = passing(screen, row + offset + i * step, stored_as);
        if (bits_of((passed[0] | passed[1] | passed[2] | passed[3]) & packing->used))
            for (size_t i = 0; i < TOGETHER; i++)
                mark_packed(packing, passed[i], marks + pixel + i * each);
    }
    for (; pixel + each <= screen->extent.pixels && reach <= room - offset;
         pixel += each, offset += step)
        mark_packed(packing, passing(screen, row + offset, stored_as), marks + pixel);
    screen_plainly(screen, row, marks, pixel, stored_as);
}

SPECIALISED void screen_rows(const struct screen *screen, enum stored_as stored_as) {
    const size_t bytes = screen->extent.channels * step_of(stored_as);
    struct packing packing;
    if (bytes < VECTOR) /* a lone pixel's step may be less than its size */
        pack(&packing, bytes, screen->extent.pixels > 1 ? screen->grid.pixel_step : VECTOR);
    for (size_t y = 0; y < screen->extent.rows; y++) {
        const uint8_t *row = grid_at(&screen->grid, y, 0, 0);
        uint8_t *marks = screen->marks + y * screen->marks_per_row;
        if (bytes < VECTOR)
            screen_narrow(screen, row, marks, &packing, stored_as);
        else
            screen_wide(screen, row, marks, bytes, stored_as);
    }
}
