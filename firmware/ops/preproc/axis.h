/* Which source pixels each destination index reads, along one axis. */
#pragma once

#include "common/floats.h"
#include "descriptor.h"

/* How a crop is sampled. At whole-number ratios, an interpolation may reduce to PICK or MEAN. */
enum method { PICK, MEAN, LERP, CUBIC, BOX };

enum { OUTSIDE = -1 };

struct axis {
    int32_t origin, extent; /* of the ROI */
    int32_t frame_extent, resized_extent;
    bool clamps_to_frame;
    float ratio;
    int32_t first,
        count; /* the destination indices that are sampled; the rest are padding or cut */
};

struct taps {
    int32_t first; /* from the ROI's origin, and not yet clamped */
    int32_t count;
    float position;
};

static inline int32_t floor_to_int(float x) {
    int32_t truncated = (int32_t)x;
    return truncated - (x < (float)truncated);
}

static inline int32_t clamp_index(int32_t index, int32_t extent) {
    index = index < extent ? index : extent - 1;
    return index > 0 ? index : 0;
}

static inline float axis_position(const struct axis *axis, int32_t index) {
    return ((float)index + 0.5f) * axis->ratio - 0.5f;
}

/* The frame coordinate that is closest to a sample. */
static inline int32_t axis_nearest(const struct axis *axis, int32_t index) {
    return axis->origin + floor_to_int(axis_position(axis, index) + 0.5f);
}

/* The ROI's place in its frame, or the destination's on its canvas. */
struct placement {
    int32_t origin, extent, container_extent;
};

static inline struct axis axis_make(struct placement from, struct placement to,
                                    bool clamps_to_frame) {
    struct axis axis = {
        .origin = from.origin,
        .extent = from.extent,
        .frame_extent = from.container_extent,
        .resized_extent = to.extent,
        .clamps_to_frame = clamps_to_frame,
        .ratio = (float)from.extent / (float)to.extent,
    };
    int32_t first = to.origin < 0 ? -to.origin : 0, end = to.container_extent - to.origin;
    end = end < to.extent ? end : to.extent;
    while (clamps_to_frame && first < end && axis_nearest(&axis, end - 1) >= axis.frame_extent)
        end--;
    while (clamps_to_frame && first < end && axis_nearest(&axis, first) < 0)
        first++;
    axis.first = first;
    axis.count = first < end ? end - first : 0;
    return axis;
}

static inline struct taps axis_taps(const struct axis *axis, enum method method, int32_t index) {
    float position = axis_position(axis, index);
    int32_t first = floor_to_int(position);
    switch (method) {
    case PICK:
        return (struct taps){first, 1, position};
    case CUBIC:
        return (struct taps){first - 1, 4, position};
    case BOX: {
        float centre = position + 0.5f, reach = axis->ratio * 0.5f;
        first = floor_to_int(centre - reach);
        return (struct taps){first, -floor_to_int(-(centre + reach)) - first, position};
    }
    default: /* with no fraction, the second tap has no weight */
        return (struct taps){first, position == (float)first ? 1 : 2, position};
    }
}

/* The frame coordinate of tap number `tap`, or OUTSIDE. Past the last tap, the last repeats. */
static inline int32_t axis_source(const struct axis *axis, struct taps taps, int32_t tap) {
    int32_t index = taps.first + clamp_index(tap, taps.count);
    int32_t coordinate = axis->origin + clamp_index(index, axis->extent);
    int32_t inside = clamp_index(coordinate, axis->frame_extent);
    return inside == coordinate || axis->clamps_to_frame ? inside : OUTSIDE;
}

static inline bool axis_reads_padding(const struct axis *axis) {
    return !axis->clamps_to_frame &&
           (axis->origin < 0 || axis->origin + axis->extent > axis->frame_extent);
}

static inline int32_t axis_box_footprint(const struct axis *axis) {
    int32_t most = 0;
    for (int32_t i = axis->first; i < axis->first + axis->count; i++) {
        int32_t count = axis_taps(axis, BOX, i).count;
        most = count > most ? count : most;
    }
    return most;
}

static inline float lerp_fraction(struct taps taps) {
    return round_half(taps.position - (float)taps.first);
}

static inline float cubic_weight(struct taps taps, int32_t tap) {
    float t = fabsf(taps.position - (float)(taps.first + tap));
    if (t <= 1)
        return (1.25f * t - 2.25f) * (t * t) + 1;
    return t < 2 ? ((3.75f - 0.75f * t) * t - 6) * t + 3 : 0;
}
