#include "filter.h"

struct filter filter_make(const struct axis *axis, bool cubic, unsigned shift) {
    double step = (double)axis->extent / axis->resized_extent, widening = step > 1 ? step : 1;
    return (struct filter){axis, cubic, shift, step, (cubic ? 2 : 1) * widening, 1 / widening};
}

size_t filter_most_taps(const struct filter *filter) {
    size_t taps = (size_t)(2 * filter->reach) + 2, extent = (size_t)filter->axis->extent;
    return taps < extent ? taps : extent;
}

static double centre_of(const struct filter *filter, int32_t index) {
    return (index + 0.5) * filter->step;
}

/* From the ROI's origin. Taps beyond the ROI are left out, and the others weigh more. */
static struct index_range roi_taps(const struct filter *filter, double centre) {
    int32_t first = (int32_t)(centre - filter->reach + 0.5);
    int32_t end = (int32_t)(centre + filter->reach + 0.5), extent = filter->axis->extent;
    return (struct index_range){first > 0 ? first : 0, end < extent ? end : extent};
}

static int32_t stored_at(const struct filter *filter, int32_t tap) {
    const struct axis *axis = filter->axis;
    int32_t at = axis->origin + tap;
    if (axis->clamps_to_frame)
        return clamp_index(at, axis->frame_extent) >> filter->shift;
    return clamp_index(at + 1, axis->frame_extent + 2) - 1;
}

struct index_range filter_window(const struct filter *filter, int32_t index) {
    struct index_range taps = roi_taps(filter, centre_of(filter, index));
    return (struct index_range){stored_at(filter, taps.first), stored_at(filter, taps.end - 1) + 1};
}

static inline double triangle(double t) {
    return t < 1 ? 1 - t : 0;
}

static inline double catmull_rom(double t) {
    double near = (1.5 * t - 2.5) * t * t + 1, far = (((t - 5) * t + 8) * t - 4) * -0.5;
    return t < 1 ? near : t < 2 ? far : 0;
}

static void weigh_taps(const struct filter *filter, double centre, struct index_range taps,
                       struct filter_scratch scratch) {
    const int32_t count = taps.end - taps.first;
    const double density = filter->density;
    double total = 0;
    for (int32_t i = 0; i < count; i++) {
        double t = fabs((taps.first + i - centre + 0.5) * density);
        total += scratch.heights[i] = filter->cubic ? catmull_rom(t) : triangle(t);
    }
    for (int32_t i = 0; i < count; i++) {
        double weight = scratch.heights[i] / total * (1 << WEIGHT_BITS);
        scratch.weights[i] = (int32_t)(weight + copysign(0.5, weight));
    }
}

static inline void store_weight(struct weight_pair *pairs, size_t at, int32_t weight) {
    int32_t high = (weight + 0x8000) >> 16;
    pairs[at / 2].high[at % 2] = (int16_t)high;
    pairs[at / 2].low[at % 2] = (int16_t)(weight - high * 0x10000);
}

void filter_weigh(const struct filter *filter, int32_t index, size_t lead,
                  struct filter_scratch scratch, struct weight_pair *pairs) {
    double centre = centre_of(filter, index);
    struct index_range taps = roi_taps(filter, centre);
    weigh_taps(filter, centre, taps, scratch);

    store_weight(pairs, 0, 0);
    size_t at = lead;
    int32_t weight = 0, previous = stored_at(filter, taps.first);
    for (int32_t tap = taps.first; tap < taps.end; tap++) {
        int32_t stored = stored_at(filter, tap);
        at += (size_t)(stored - previous);
        weight = (stored == previous ? weight : 0) + scratch.weights[tap - taps.first];
        store_weight(pairs, at, weight);
        previous = stored;
    }
    if (at % 2 == 0)
        store_weight(pairs, at + 1, 0);
}

/* The most that fine parts with this total can add to a coarse sum, or take from it. */
static int32_t greatest_effect(int32_t total) {
    return (255 * total + (1 << FINE_BITS) - 1) >> FINE_BITS;
}

bool filter_estimate(const struct weight_pair *pairs, size_t count, struct estimate *estimate) {
    *estimate = (struct estimate){0};
    int32_t gains = 0, losses = 0;
    for (size_t tap = 0; tap < 2 * count; tap++) {
        const int32_t weight = whole_weight(pairs, tap);
        const int32_t coarse = (weight + (1 << (FINE_BITS - 1))) >> FINE_BITS;
        const int32_t fine = weight - coarse * (1 << FINE_BITS);
        if (coarse < INT16_MIN || coarse > INT16_MAX)
            return false;
        estimate->coarse[tap] = (int16_t)coarse;
        estimate->fine[tap] = (int16_t)fine;
        gains += fine > 0 ? fine : 0;
        losses += fine < 0 ? -fine : 0;
    }
    estimate->start = (WEIGHT_HALF >> FINE_BITS) + greatest_effect(gains);
    estimate->margin = greatest_effect(gains) + greatest_effect(losses);
    return true;
}
