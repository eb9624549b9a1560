/* The two loops over a stretch, compiled for each kind of element. */
#include "keys.h"

#if defined(__AVX2__) || defined(EVFW_NEON)
#include "search_vector.h"
#else
#define search_adjacent search_elements
#endif

enum {
    STREAMS = 4,            /* memory serves several runs of pixels faster than it serves one */
    POSITIONS_PER_PASS = 4, /* between loading a lane's key and storing it */
};

SPECIALISED void along_pixels(enum element element, bool adjacent, struct stretch stretch,
                              int32_t *keys, int32_t *indices) {
    const size_t pixels = stretch.outputs.pixels, apart = (pixels + STREAMS - 1) / STREAMS;
    for (size_t row = 0; row < stretch.outputs.rows; row++, keys += pixels, indices += pixels)
        for (size_t start = 0; start < apart; start++)
            for (size_t pixel = start; pixel < pixels; pixel += apart) {
                const uint8_t *source = grid_at(&stretch.grid, row, pixel, 0);
                const struct winner best = adjacent ? search_adjacent(element, source, &stretch)
                                                    : search_elements(element, source, &stretch);
                const bool wins = best.key > keys[pixel];
                indices[pixel] = wins ? (int32_t)(stretch.first + best.position) : indices[pixel];
                keys[pixel] = wins ? best.key : keys[pixel];
            }
}

SPECIALISED void along(enum element element, const struct stretch *stretch, int32_t *keys,
                       int32_t *indices) {
    if (stretch->grid.channel_step == adjacent_step(element))
        along_pixels(element, true, *stretch, keys, indices);
    else
        along_pixels(element, false, *stretch, keys, indices);
}

/* Free of branches, so that the compiler vectorises it. `depth` is a constant. */
SPECIALISED void challenge_lanes(enum element element, const uint8_t *restrict source,
                                 size_t lane_step, const struct stretch *stretch, int32_t first,
                                 int32_t depth, int32_t *restrict keys, int32_t *restrict indices) {
    const size_t lanes = stretch->outputs.channels;
    for (size_t lane = 0; lane < lanes; lane++) {
        int32_t best = keys[lane], index = indices[lane];
        for (int32_t i = 0; i < depth; i++) {
            const int32_t key =
                key_at(element, source + i * stretch->step + lane * lane_step, stretch->grid.plane);
            const int32_t challenger = (first + i) & -(key > best);
            index = challenger > index ? challenger : index; /* positions only grow */
            best = key > best ? key : best;
        }
        keys[lane] = best;
        indices[lane] = index;
    }
}

SPECIALISED void challenge_row(enum element element, size_t lane_step,
                               const struct stretch *stretch, size_t row, uint32_t position,
                               int32_t depth, int32_t *keys, int32_t *indices) {
    const struct extent n = stretch->outputs;
    for (size_t pixel = 0; pixel < n.pixels; pixel++) {
        const size_t output = (row * n.pixels + pixel) * n.channels;
        challenge_lanes(element, grid_at(&stretch->grid, row, pixel, 0) + position * stretch->step,
                        lane_step, stretch, (int32_t)(stretch->first + position), depth,
                        keys + output, indices + output);
    }
}

SPECIALISED void across_lanes(enum element element, size_t lane_step, struct stretch stretch,
                              int32_t *keys, int32_t *indices) {
    for (size_t row = 0; row < stretch.outputs.rows; row++) {
        uint32_t position = 0;
        for (; position + POSITIONS_PER_PASS <= stretch.count; position += POSITIONS_PER_PASS)
            challenge_row(element, lane_step, &stretch, row, position, POSITIONS_PER_PASS, keys,
                          indices);
        for (; position < stretch.count; position++)
            challenge_row(element, lane_step, &stretch, row, position, 1, keys, indices);
    }
}

SPECIALISED void across(enum element element, const struct stretch *stretch, int32_t *keys,
                        int32_t *indices) {
    if (stretch->grid.channel_step == adjacent_step(element))
        across_lanes(element, adjacent_step(element), *stretch, keys, indices);
    else
        across_lanes(element, stretch->grid.channel_step, *stretch, keys, indices);
}

#define EVERY_ELEMENT(X) X(UINT8) X(INT8) X(BFLOAT16) X(PLANES) X(FLOAT32)
#define DEFINE(NAME)                                                                               \
    static void along_##NAME(const struct stretch *stretch, int32_t *keys, int32_t *indices) {     \
        along(OF_##NAME, stretch, keys, indices);                                                  \
    }                                                                                              \
    static void across_##NAME(const struct stretch *stretch, int32_t *keys, int32_t *indices) {    \
        across(OF_##NAME, stretch, keys, indices);                                                 \
    }
#define LIST(NAME) [OF_##NAME] = {along_##NAME, across_##NAME},

EVERY_ELEMENT(DEFINE)

const struct argmax_kernels *EVFW_TIERED(argmax_kernels)(enum element element) {
    static const struct argmax_kernels kernels[ELEMENTS] = {EVERY_ELEMENT(LIST)};
    return &kernels[element];
}
