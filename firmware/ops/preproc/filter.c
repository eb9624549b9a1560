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
                       double *restrict heights, int32_t *restrict weights) {
    const int32_t count = taps.end - taps.first;
    const double density = filter->density;
    double total = 0;
    for (int32_t i = 0; i < count; i++) {
        double t = fabs((taps.first + i - centre + 0.5) * density);
        total += heights[i] = filter->cubic ? catmull_rom(t) : triangle(t);
    }
    for (int32_t i = 0; i < count; i++) {
        double weight = heights[i] / total * (1 << WEIGHT_BITS);
        weights[i] = (int32_t)(weight + copysign(0.5, weight));
    }
}

/* Adds up the weights of taps that read the same stored pixel. Returns how many are left. */
static size_t merge_taps(const struct filter *filter, struct index_range taps, int32_t *weights) {
    const struct axis *axis = filter->axis;
    const size_t count = (size_t)(taps.end - taps.first);
    const int32_t start = stored_at(filter, taps.first);
    const size_t left = (size_t)(stored_at(filter, taps.end - 1) + 1 - start);
    if (left == count)
        return count;
    if (axis->origin + taps.first >= 0 && axis->origin + taps.end <= axis->frame_extent) {
        /* Inside the frame, only a subsampled plane's taps meet, and they go in twos. */
        const size_t alone = (size_t)(axis->origin + taps.first) % 2;
        weights[count] = 0;
        for (size_t i = alone; i < left; i++)
            weights[i] = weights[2 * i - alone] + weights[2 * i - alone + 1];
        return left;
    }
    for (int32_t tap = taps.first + 1, at = 0; tap < taps.end; tap++) {
        const int32_t next = stored_at(filter, tap) - start;
        weights[next] = (next == at ? weights[at] : 0) + weights[tap - taps.first];
        at = next;
    }
    return left;
}

void filter_weigh(const struct filter *filter, int32_t index, size_t lead,
                  struct filter_scratch scratch, struct weight_pair *pairs) {
    double centre = centre_of(filter, index);
    struct index_range taps = roi_taps(filter, centre);
    int32_t *weights = scratch.weights;
    weights[0] = 0;
    weigh_taps(filter, centre, taps, scratch.heights, weights + lead);
    const size_t count = lead + merge_taps(filter, taps, weights + lead);
    weights[count] = 0;
    for (size_t tap = 0; tap < count; tap += 2, pairs++)
        for (size_t n = 0; n < 2; n++) {
            const int32_t high = (weights[tap + n] + 0x8000) >> 16;
            pairs->high[n] = (int16_t)high;
            pairs->low[n] = (int16_t)(weights[tap + n] - high * 0x10000);
        }
}

/* The most that fine parts with this total can add to a coarse sum, or take from it. */
static int32_t greatest_effect(int32_t total) {
    return (255 * total + (1 << FINE_BITS) - 1) >> FINE_BITS;
}

bool filter_estimate(const struct weight_pair *pairs, size_t count, struct estimate *estimate) {
    memset(estimate->coarse, 0, sizeof estimate->coarse);
    memset(estimate->fine, 0, sizeof estimate->fine);
    int32_t gains = 0, losses = 0;
    for (size_t pair = 0; pair < count; pair++)
        for (size_t n = 0; n < 2; n++) {
            const int32_t weight = whole_weight(pairs + pair, n);
            const int32_t coarse = (weight + (1 << (FINE_BITS - 1))) >> FINE_BITS;
            const int32_t fine = weight - coarse * (1 << FINE_BITS);
            if (coarse < INT16_MIN || coarse > INT16_MAX)
                return false;
            estimate->coarse[2 * pair + n] = (int16_t)coarse;
            estimate->fine[2 * pair + n] = (int16_t)fine;
            gains += fine > 0 ? fine : 0;
            losses += fine < 0 ? -fine : 0;
        }
    estimate->start = (WEIGHT_HALF >> FINE_BITS) + greatest_effect(gains);
    estimate->margin = greatest_effect(gains) + greatest_effect(losses);
    return true;
}
