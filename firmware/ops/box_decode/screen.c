#include "screen.h"

#include <string.h>

static inline size_t step_of(enum stored_as stored_as) {
    return stored_as == AS_FLOAT32 ? 4 : stored_as == AS_BFLOAT16 ? 2 : 1;
}

SPECIALISED int32_t key_at(const uint8_t *at, size_t plane, enum stored_as stored_as) {
    if (stored_as == AS_INT8)
        return (int8_t)*at;
    if (stored_as != AS_FLOAT32) {
        const uint32_t high = at[stored_as == AS_PLANES ? plane : 1];
        return float_key(high << 24 | (uint32_t)*at << 16) >> 16;
    }
    uint32_t bits;
    memcpy(&bits, at, sizeof bits);
    return float_key(bits);
}

SPECIALISED void screen_plainly(const struct screen *screen, const uint8_t *row, uint8_t *marks,
                                size_t pixel, enum stored_as stored_as) {
    for (; pixel < screen->extent.pixels; pixel++) {
        const uint8_t *at = row + pixel * screen->grid.pixel_step;
        uint8_t passes = 0;
        for (size_t channel = 0; channel < screen->extent.channels; channel++)
            passes |= key_at(at + channel * step_of(stored_as), screen->grid.plane, stored_as) >
                      screen->below;
        marks[pixel] |= passes;
    }
}

#if defined(__AVX2__) || defined(EVFW_NEON)
#include "screen_vector.h"
#else
SPECIALISED void screen_rows(const struct screen *screen, enum stored_as stored_as) {
    for (size_t y = 0; y < screen->extent.rows; y++)
        screen_plainly(screen, grid_at(&screen->grid, y, 0, 0),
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
    case AS_FLOAT32:
        screen_rows(&screen, AS_FLOAT32);
        break;
    }
}
