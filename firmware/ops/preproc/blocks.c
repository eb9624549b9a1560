#include "blocks.h"

/* The most bytes that one window must hold, if it serves so many samples. */
static size_t widest_span(const struct filter_program *filter, size_t samples) {
    size_t widest = 0;
    for (size_t first = 0; first < filter->count; first += samples) {
        size_t last = evfw_min(first + samples, filter->count) - 1;
        size_t span = (size_t)(filter->ranges[last].end - filter->ranges[first].first);
        widest = span > widest ? span : widest;
    }
    return 2 * widest * filter->channels;
}

/* Gives a sample's weights to the lanes of its channels. Returns the number of quads they fill. */
static size_t plan_sample(const struct weight_pair *weights, size_t taps, size_t place, size_t lane,
                          size_t channels, struct block_quad *quads) {
    size_t first = 0, count = 0;
    while (first + 1 < taps && !whole_weight(weights, first))
        first++;
    while (first + 1 < taps && !whole_weight(weights, taps - 1))
        taps--;
    for (; first < taps; first += 4, count++) {
        uint32_t digits[WEIGHT_DIGITS] = {0};
        for (size_t tap = 0; tap < 4 && first + tap < taps; tap++) {
            const uint32_t bytes = weight_digits(whole_weight(weights, first + tap));
            for (size_t n = 0; n < WEIGHT_DIGITS; n++)
                digits[n] |= (bytes >> 8 * n & 0xFF) << 8 * tap;
        }
        for (size_t c = 0; c < channels; c++) {
            quads[count].places[lane + c] =
                (uint32_t)((place + first * channels + c) * 0x01010101 + channels * 0x03020100);
            for (size_t n = 0; n < WEIGHT_DIGITS; n++)
                quads[count].digits[n][lane + c] = digits[n];
        }
    }
    return count;
}

struct block_program blocks_plan(const struct filter_program *filter, size_t row_bytes,
                                 struct arena *arena) {
    const struct block_program none = {0};
    const size_t channels = filter->channels;
    size_t samples = BLOCK_LANES / channels;
    while (widest_span(filter, samples) > BLOCK_WINDOW)
        if (--samples * channels < BLOCK_LANES * 3 / 4) /* too many idle lanes */
            return none;
    const size_t count = (filter->count + samples - 1) / samples;
    const size_t most_quads = (filter->most_pairs + 1) / 2;
    const size_t quad_bytes = count * most_quads * sizeof(struct block_quad);
    const size_t bytes = quad_bytes + count * sizeof(struct block);
    if (row_bytes + ROW_SLACK < BLOCK_WINDOW || !arena_has_room(arena, bytes))
        return none;

    struct block_quad *quads = memset(arena_take(arena, bytes), 0, bytes);
    struct block *block = (void *)(quads + count * most_quads);
    const struct block_program program = {block, quads, count, samples * channels};
    const struct weight_pair *weights = filter->weights;
    for (size_t first = 0; first < filter->count; first += samples, quads += block++->quads) {
        const struct pair_range *ranges = filter->ranges + first;
        block->window = (uint16_t)evfw_min(2 * channels * ranges[0].first,
                                           row_bytes + ROW_SLACK - BLOCK_WINDOW);
        for (size_t i = 0; i < evfw_min(samples, filter->count - first); i++) {
            const size_t pairs = (size_t)(ranges[i].end - ranges[i].first);
            const size_t place = 2 * channels * ranges[i].first - block->window;
            size_t filled = plan_sample(weights, 2 * pairs, place, i * channels, channels, quads);
            block->quads = filled > block->quads ? (uint16_t)filled : block->quads;
            weights += pairs;
        }
    }
    return program;
}
