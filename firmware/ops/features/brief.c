#include "corners.h"

enum { RADIUS = FEATURES_BRIEF_BORDER, WORD_BITS = 32 };
_Static_assert((FEATURES_BRIEF_MAX_SIDE + 1) * RADIUS <= INT16_MAX, "every offset fits");

static int32_t draw(uint32_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 17;
    *state ^= *state << 5;
    return (int32_t)(*state % (2 * RADIUS + 1)) - RADIUS;
}

void brief_plan(struct brief_pattern *pattern, uint32_t width) {
    uint32_t state = 0x9E3779B9u;
    for (uint32_t bit = 0; bit < BRIEF_BITS; bit++)
        for (uint32_t end = 0; end < 2; end++) {
            const int32_t dx = draw(&state), dy = draw(&state);
            pattern->offsets[bit][end] = (int16_t)(dy * (int32_t)width + dx);
        }
}

void brief_describe(const struct brief_pattern *pattern, const uint8_t *centre,
                    uint8_t descriptor[BRIEF_BYTES]) {
    for (uint32_t first = 0; first < BRIEF_BITS; first += WORD_BITS) {
        const int16_t (*pairs)[2] = pattern->offsets + first;
        uint32_t word = 0;
#pragma GCC unroll 32
        for (int bit = WORD_BITS - 1; bit >= 0; bit--)
            word = 2 * word + (centre[pairs[bit][0]] < centre[pairs[bit][1]]);
        memcpy(descriptor + first / 8, &word, sizeof word);
    }
}
