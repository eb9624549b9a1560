/* Finds the cells that may hold a detection, by comparing a head's stored values with a bound. It
 * may mark too many, but never too few. */
#include "common/simd/simd.h"
#include "job.h"

SPECIALISED int32_t key_at(const uint8_t *at, size_t plane, enum stored_as stored_as) {
    if (stored_as == AS_INT8)
        return (int8_t)*at;
    const int32_t key = float_key(stored_float_bits(stored_as, at, plane));
    return stored_as == AS_FLOAT32 ? key : key >> 16;
}

SPECIALISED void screen_scalar(const struct screen *screen, const uint8_t *row, uint8_t *marks,
                               size_t pixel, enum stored_as stored_as) {
    for (; pixel < screen->extent.pixels; pixel++) {
        const uint8_t *at = row + pixel * screen->grid.pixel_step;
        uint8_t passes = 0;
        for (size_t channel = 0; channel < screen->extent.channels; channel++)
            passes |= key_at(at + channel * stored_step(stored_as), screen->grid.plane, stored_as) >
                      screen->below;
        marks[pixel] |= passes;
    }
}

#if defined(EVFW_HAS_VECTORS)
/* Few values pass, so several vectors share one test. */
enum { TOGETHER = 4 };

/* A key matters only where it has the bound's sign, so one flip serves every value: that of
 * float_key() for a negative bound, and none for another. */
static inline int32_t flip_of(const struct screen *screen) {
    return screen->below < 0 ? INT32_MAX : 0;
}

/* All ones in the bytes of each value that passes. */
SPECIALISED i8v passing(const struct screen *screen, const uint8_t *at, enum stored_as stored_as) {
    const i32v bits = load_i32(at);
    if (stored_as == AS_INT8)
        return (i8v)bits > (int8_t)screen->below;
    if (stored_as == AS_FLOAT32)
        return (i8v)((bits ^ flip_of(screen)) > screen->below);
    const int16_t below = (int16_t)screen->below;
    if (stored_as == AS_BFLOAT16)
        return (i8v)(float_key_i16((i16v)bits) > below);
    const u16v low = (u16v)bits, high = (u16v)load_i32(at + screen->grid.plane);
    const u16v even = (u16v)(float_key_i16((i16v)(high << 8 | (low & 0xFF))) > below);
    const u16v odd = (u16v)(float_key_i16((i16v)((high & 0xFF00) | low >> 8)) > below);
    return (i8v)(even >> 8 | odd << 8);
}

/* For pixels of a vector or more. The last vector of each overlaps the one before. */
SPECIALISED void screen_wide(const struct screen *screen, const uint8_t *row, uint8_t *marks,
                             size_t bytes, enum stored_as stored_as) {
    const size_t step = screen->grid.pixel_step, last = bytes - VECTOR_BYTES;
    size_t pixel = 0;
    for (; pixel + TOGETHER <= screen->extent.pixels; pixel += TOGETHER) {
        const uint8_t *at = row + pixel * step;
        i8v passed[TOGETHER];
        for (size_t i = 0; i < TOGETHER; i++)
            passed[i] = passing(screen, at + i * step + last, stored_as);
        for (size_t offset = 0; offset < last; offset += VECTOR_BYTES)
            for (size_t i = 0; i < TOGETHER; i++)
                passed[i] |= passing(screen, at + i * step + offset, stored_as);
        if (lanes_of_i8(passed[0] | passed[1] | passed[2] | passed[3]))
            for (size_t i = 0; i < TOGETHER; i++)
                marks[pixel + i] |= lanes_of_i8(passed[i]) != 0;
    }
    screen_scalar(screen, row, marks, pixel, stored_as);
}

/* How narrow pixels lie in one vector. */
struct packing {
    size_t pixels;
    i8v used;
    uint8_t pixel_of[VECTOR_BYTES];
};

static inline void pack(struct packing *packing, size_t bytes, size_t step) {
    *packing = (struct packing){0};
    for (size_t start = 0; start <= VECTOR_BYTES - bytes; start += step, packing->pixels++)
        for (size_t i = start; i < start + bytes; i++) {
            packing->used[i] = -1;
            packing->pixel_of[i] = (uint8_t)packing->pixels;
        }
}

static inline void mark_packed(const struct packing *packing, i8v passed, uint8_t *marks) {
    for (lane_set bits = lanes_of_i8(passed & packing->used); bits; bits &= bits - 1)
        marks[packing->pixel_of[first_lane(bits)]] = 1;
}

SPECIALISED void screen_narrow(const struct screen *screen, const uint8_t *row, uint8_t *marks,
                               const struct packing *packing, enum stored_as stored_as) {
    const size_t each = packing->pixels, step = each * screen->grid.pixel_step;
    const size_t room = (size_t)(screen->end - row), reach = screen->grid.plane + VECTOR_BYTES;
    size_t pixel = 0, offset = 0;
    for (; pixel + TOGETHER * each <= screen->extent.pixels &&
           reach <= room - (offset + (TOGETHER - 1) * step);
         pixel += TOGETHER * each, offset += TOGETHER * step) {
        i8v passed[TOGETHER];
        for (size_t i = 0; i < TOGETHER; i++)
            passed[i] = passing(screen, row + offset + i * step, stored_as);
        if (lanes_of_i8((passed[0] | passed[1] | passed[2] | passed[3]) & packing->used))
            for (size_t i = 0; i < TOGETHER; i++)
                mark_packed(packing, passed[i], marks + pixel + i * each);
    }
    for (; pixel + each <= screen->extent.pixels && reach <= room - offset;
         pixel += each, offset += step)
        mark_packed(packing, passing(screen, row + offset, stored_as), marks + pixel);
    screen_scalar(screen, row, marks, pixel, stored_as);
}

/* For rows of adjacent cells that all mark the same ones, as a transposed head's channels do. It
 * takes whole sets of rows, and returns how many that was. */
SPECIALISED size_t screen_stacked(const struct screen *screen, const struct packing *packing,
                                  enum stored_as stored_as) {
    enum { ROWS = 8, LINE = 64 };
    const size_t size = stored_step(stored_as), whole = screen->extent.pixels * size / LINE * LINE;
    size_t y = 0;
    for (; y + ROWS <= screen->extent.rows; y += ROWS) {
        const uint8_t *first = grid_at(&screen->grid, y, 0, 0);
        for (size_t line = 0; line < whole; line += LINE) {
            i8v passed[LINE / VECTOR_BYTES] = {0};
            for (size_t row = 0; row < ROWS; row++) {
                const uint8_t *at = first + row * screen->grid.row_step + line;
                for (size_t i = 0; i < LINE / VECTOR_BYTES; i++)
                    passed[i] |= passing(screen, at + i * VECTOR_BYTES, stored_as);
            }
            for (size_t i = 0; i < LINE / VECTOR_BYTES; i++)
                mark_packed(packing, passed[i], screen->marks + (line + i * VECTOR_BYTES) / size);
        }
        for (size_t row = 0; row < ROWS; row++)
            screen_scalar(screen, first + row * screen->grid.row_step, screen->marks, whole / size,
                          stored_as);
    }
    return y;
}

SPECIALISED void screen_rows(const struct screen *screen, enum stored_as stored_as) {
    const size_t bytes = screen->extent.channels * stored_step(stored_as);
    struct packing packing;
    if (bytes < VECTOR_BYTES) /* a lone pixel's step may be less than its size */
        pack(&packing, bytes, screen->extent.pixels > 1 ? screen->grid.pixel_step : VECTOR_BYTES);
    const bool is_stacked =
        !screen->marks_per_row && screen->extent.channels == 1 && screen->grid.pixel_step == bytes;
    for (size_t y = is_stacked ? screen_stacked(screen, &packing, stored_as) : 0;
         y < screen->extent.rows; y++) {
        const uint8_t *row = grid_at(&screen->grid, y, 0, 0);
        uint8_t *marks = screen->marks + y * screen->marks_per_row;
        if (bytes < VECTOR_BYTES)
            screen_narrow(screen, row, marks, &packing, stored_as);
        else
            screen_wide(screen, row, marks, bytes, stored_as);
    }
}
#else
SPECIALISED void screen_rows(const struct screen *screen, enum stored_as stored_as) {
    for (size_t y = 0; y < screen->extent.rows; y++)
        screen_scalar(screen, grid_at(&screen->grid, y, 0, 0),
                      screen->marks + y * screen->marks_per_row, 0, stored_as);
}
#endif

void EVFW_TIERED(screen_cells)(const struct screen *given) {
    const struct screen screen = *given; /* which no store of a mark can alias */
    switch (screen.stored_as) {
    case AS_INT8:
        screen_rows(&screen, AS_INT8);
        break;
    case AS_BFLOAT16:
        screen_rows(&screen, AS_BFLOAT16);
        break;
    case AS_PLANES:
        screen_rows(&screen, AS_PLANES);
        break;
    default:
        screen_rows(&screen, AS_FLOAT32);
        break;
    }
}
