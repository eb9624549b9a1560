/* Each coding's way from an anchor's values to a box. docs/reference/operations/box-profiles.md has
 * the formulas. */
#include "values.h"

enum { SIDES = 4 };

static const float GREATEST_LOG_GROWTH = 4.1351666f; /* of a proposal: log(1000 / 16) */

/* Each side's expected bin. A side is a lane, so that no step reduces across a vector. The pragmas
 * make GCC vectorise over the sides. */
static bool read_bins(const struct box_job *job, const struct place *place, float sides[SIDES]) {
    float stored[SIDES * BOX_BINS], bins[BOX_BINS * SIDES], tops[SIDES];
    read_field(job, &job->desc.levels[place->level].boxes, place, SIDES * BOX_BINS, stored);
    if (!all_finite(stored, SIDES * BOX_BINS))
        return false;
    for (size_t k = 0; k < BOX_BINS; k++)
        for (size_t side = 0; side < SIDES; side++)
            bins[k * SIDES + side] = stored[side * BOX_BINS + k];
#pragma GCC unroll 1
    for (size_t side = 0; side < SIDES; side++) {
        float top = bins[side];
#pragma GCC unroll 16
        for (size_t k = 1; k < BOX_BINS; k++)
            top = bins[k * SIDES + side] > top ? bins[k * SIDES + side] : top;
        tops[side] = top;
    }
    for (size_t k = 0; k < BOX_BINS; k++)
        for (size_t side = 0; side < SIDES; side++)
            bins[k * SIDES + side] -= tops[side];
    for (size_t i = 0; i < BOX_BINS * SIDES; i++)
        bins[i] = exponential(bins[i]);
#pragma GCC unroll 1
    for (size_t side = 0; side < SIDES; side++) {
        float weights[SUM_LANES], moments[SUM_LANES];
#pragma GCC unroll 8
        for (int k = 0; k < SUM_LANES; k++) {
            const float early = bins[k * SIDES + side], late = bins[(k + SUM_LANES) * SIDES + side];
            weights[k] = early + late;
            moments[k] = early * (float)k + late * (float)(k + SUM_LANES);
        }
        sides[side] = join_lanes(moments) / join_lanes(weights);
    }
    return true;
}

static bool read_values(const struct box_job *job, const struct place *place, float values[4]) {
    if (job->desc.coding == CODING_BINS)
        return read_bins(job, place, values);
    read_four(job, place, values);
    return all_finite(values, 4);
}

struct interval {
    float low, high;
};

static inline struct interval around(float centre, float size) {
    return (struct interval){centre - size * 0.5f, centre + size * 0.5f};
}

/* Along one axis, from the anchor's two values for it. */
static inline struct interval decode_axis(const struct evfw_box_decode_desc *desc,
                                          const struct place *place, size_t axis, float a,
                                          float b) {
    const struct evfw_box_level *level = &desc->levels[place->level];
    const float cell = (float)place->cell[axis], stride = level->strides[axis];
    const float centre = (cell + 0.5f) * stride, size = level->sizes[place->anchor][axis];
    switch (desc->coding) {
    case CODING_BINS:
    case CODING_DISTANCES:
        return (struct interval){centre - a * stride, centre + b * stride};
    case CODING_YOLOV5: {
        const bool is_raw = desc->activation != ACTIVATION_IDENTITY;
        const float root = (is_raw ? sigmoid(b) : b) * 2;
        return around(((is_raw ? sigmoid(a) : a) * 2 + (cell - 0.5f)) * stride, root * root * size);
    }
    case CODING_YOLOX:
        return around((cell + a) * stride, exponential(b) * stride);
    case CODING_CENTRES:
        return around(a * stride, b * stride);
    case CODING_DELTAS: {
        const float side = desc->axes[axis].model_side;
        return around(a * desc->centre_variance * size + (centre < side ? centre : side),
                      exponential(b * desc->size_variance) * size);
    }
    case CODING_PROPOSALS:
        return around(a * size + cell * stride,
                      exponential(b < GREATEST_LOG_GROWTH ? b : GREATEST_LOG_GROWTH) * size);
    case CODING_PEAKS:
        return around((cell + a) * stride, b * stride);
    default:
        return (struct interval){a, b};
    }
}

bool EVFW_TIERED(decode_box)(const struct box_job *job, const struct place *place,
                             struct corners *box) {
    float values[4];
    if (!read_values(job, place, values))
        return false;
    for (size_t axis = X; axis <= Y; axis++) {
        const size_t at = job->desc.is_y_first ? Y - axis : axis;
        const struct interval sides =
            decode_axis(&job->desc, place, axis, values[at], values[2 + at]);
        box->low[axis] = sides.low;
        box->high[axis] = sides.high;
    }
    return all_finite(box->low, 2) && all_finite(box->high, 2);
}
