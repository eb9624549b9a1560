/* Looks at a few anchors for signs that their boxes are in another coding than the profile's.
 * docs/reference/operations/box-checks.md has the rules. */
#include "values.h"

enum {
    FEWEST_UNUSUAL = 3, /* a box or two may be odd by chance */
    LEVEL_SIDE = 10,    /* a smaller grid may be a list, whose cells mean nothing */
};

static const float OVERHANG = 16, LONGEST_DISTANCE = 20; /* in cells */
static const float CORNER = 64; /* pixels: no cell beyond reports a box so near the origin */
static const float MOST_NORMALISED = 2, LEAST_MODEL_SIDE = 4;

static const char IN_PIXELS[] = "boxes in pixels need the profile yolo_center_v1 or decoded_v1";
static const char IN_CELLS[] = "distances in cells need the profile yolo26_v1 or yolov6_v1";
static const char CENTRES[] = "centres and sizes need the profile yolo_center_v1";
static const char CORNERS[] = "corners need the profile decoded_v1";
static const char NORMALISED[] = "boxes in 0..1 must be multiplied by model_input_size";
static const char UNORDERED[] = "this profile needs corners in the order x1, y1, x2, y2";
static const char FRACTIONS[] = "boxes in 0..1 need the profile rt_detr_export_v1";
static const char NO_CLASS[] = "a class must be a whole number, from 0 and below num_classes";
static const char NO_SIGMOID[] = "this profile and score_activation need box values in 0..1";
static const char SOFTMAXED[] = "this profile needs bins before softmax, which do not sum to 1";
static const char SWAPPED[] = "size and offset are swapped, so name their roles in heads";
static const char FAR[] = "boxes are far off, so check profile, model_input_size and heads";

struct sample {
    struct place place;
    float values[4]; /* x before y */
};

struct sign {
    const char *rule; /* or NULL */
    bool is_telling;  /* the box fits another coding, and is not just unusual */
};

static bool is_in_pixels(const struct evfw_box_decode_desc *desc) {
    return desc->coding == CODING_CORNERS || desc->coding == CODING_CENTRES;
}

static const char *inversion_rule(const struct evfw_box_decode_desc *desc) {
    return desc->label_count ? UNORDERED : CENTRES;
}

/* False if the values say nothing. */
static bool read_sample(const struct box_job *job, uint32_t anchor, struct sample *sample) {
    sample->place = place_of(job, anchor);
    float stored[4];
    read_four(job, &sample->place, stored);
    for (size_t k = 0; k < 4; k++)
        sample->values[k] = stored[k ^ (job->desc.is_y_first != 0)];
    return all_finite(sample->values, 4) && furthest(sample->values, 4) != 0;
}

static bool all_within(const float *values, size_t count, float least, float most) {
    while (count--)
        if (!(values[count] >= least && values[count] <= most))
            return false;
    return true;
}

/* In pixels. `side` is 0 for the start of the anchor's cell, and 1 for its end. */
static float cell_edge(const struct box_job *job, const struct sample *sample, size_t axis,
                       uint32_t side) {
    const struct level *level = &job->levels[sample->place.level];
    const float cells = (float)(axis == X ? level->columns : level->rows);
    return (float)(sample->place.cell[axis] + side) * (job->desc.axes[axis].model_side / cells);
}

/* Whether the values, as pixels, make a box that reaches the anchor's own cell. */
static bool touches_cell(const struct box_job *job, const struct sample *sample, bool as_corners) {
    for (size_t axis = X; axis <= Y; axis++) {
        const float a = sample->values[axis], b = sample->values[2 + axis];
        const float low = as_corners ? a : a - b * 0.5f, high = as_corners ? b : a + b * 0.5f;
        if (!(low < high && low <= cell_edge(job, sample, axis, 1) &&
              high >= cell_edge(job, sample, axis, 0)))
            return false;
    }
    return true;
}

static bool is_inverted(const float values[4]) {
    return values[2] < values[X] || values[3] < values[Y];
}

/* One number four times is more likely a filling than a place. */
static bool is_uniform(const float values[4]) {
    return all_within(values, 4, values[0], values[0]);
}

static bool is_outside(const struct evfw_box_decode_desc *desc, const float values[4]) {
    const float half = desc->coding == CODING_CENTRES ? 0.5f : 0;
    return values[X] - values[2] * half > desc->axes[X].model_side ||
           values[Y] - values[3] * half > desc->axes[Y].model_side;
}

static struct sign sign_in_pixels(const struct box_job *job, const struct sample *sample) {
    const struct evfw_box_decode_desc *desc = &job->desc;
    const struct level *level = &job->levels[sample->place.level];
    const float *values = sample->values;
    const bool is_corners = desc->coding == CODING_CORNERS;
    const bool is_level = desc->levels[sample->place.level].anchors == 1 &&
                          level->rows >= LEVEL_SIDE && level->columns >= LEVEL_SIDE;
    if (is_corners && is_inverted(values))
        return (struct sign){inversion_rule(desc), is_level && touches_cell(job, sample, false)};
    if (is_level &&
        (cell_edge(job, sample, X, 0) > CORNER || cell_edge(job, sample, Y, 0) > CORNER) &&
        all_within(values, 4, -LONGEST_DISTANCE, LONGEST_DISTANCE))
        return (struct sign){IN_CELLS, true};
    return (struct sign){is_outside(desc, values) ? FAR : NULL, false};
}

static struct sign sign_in_cells(const struct box_job *job, const struct sample *sample) {
    const struct evfw_box_decode_desc *desc = &job->desc;
    const struct level *level = &job->levels[sample->place.level];
    const float *values = sample->values;
    const bool overhangs = values[X] > (float)sample->place.cell[X] + OVERHANG ||
                           values[Y] > (float)sample->place.cell[Y] + OVERHANG;
    if (overhangs && !is_uniform(values) &&
        (touches_cell(job, sample, false) || touches_cell(job, sample, true)))
        return (struct sign){IN_PIXELS, true};
    if (desc->coding == CODING_YOLOV5 && desc->activation == ACTIVATION_IDENTITY)
        return (struct sign){
            all_within(values, 4, LEAST_PROBABLE, MOST_PROBABLE) ? NULL : NO_SIGMOID, true};
    if (desc->coding == CODING_PEAKS && !all_within(values, 2, -2, 2) &&
        all_within(values + 2, 2, LEAST_PROBABLE, MOST_PROBABLE))
        return (struct sign){SWAPPED, true};
    if (desc->coding != CODING_DISTANCES && desc->coding != CODING_PEAKS)
        return (struct sign){NULL, false};
    const float side = (float)(level->rows > level->columns ? level->rows : level->columns);
    const bool is_far =
        !all_within(values, 4, -INFINITY, side + OVERHANG) || all_within(values, 4, -INFINITY, -2);
    if (is_far && desc->coding == CODING_DISTANCES && !is_uniform(values) &&
        all_within(values, 4, OVERHANG, INFINITY))
        return (struct sign){IN_PIXELS, true};
    return (struct sign){is_far ? FAR : NULL, false};
}

static bool are_softmaxed(const struct box_job *job, const struct place *place) {
    float bins[4 * BOX_BINS];
    read_field(job, &job->desc.levels[place->level].boxes, place, 4 * BOX_BINS, bins);
    if (!all_within(bins, 4 * BOX_BINS, 0, MOST_PROBABLE))
        return false;
    float totals[4] = {0};
    for (size_t k = 0; k < 4 * BOX_BINS; k++)
        totals[k / BOX_BINS] += bins[k];
    return all_within(totals, 4, 0.95f, MOST_PROBABLE);
}

static struct sign sign_of(const struct box_job *job, const struct sample *sample) {
    if (job->desc.is_normalised) {
        const bool fits = all_within(sample->values, 2, -MOST_NORMALISED, MOST_NORMALISED) &&
                          all_within(sample->values + 2, 2, LEAST_PROBABLE, MOST_NORMALISED);
        return (struct sign){fits ? NULL : NO_SIGMOID, true};
    }
    return is_in_pixels(&job->desc) ? sign_in_pixels(job, sample) : sign_in_cells(job, sample);
}

static struct rejection rejection_of(const struct box_job *job, const struct sample *sample,
                                     const char *rule) {
    return (struct rejection){rule, job->desc.levels[sample->place.level].boxes.head,
                              furthest(sample->values, 4)};
}

static struct rejection vote(const struct box_job *job, const struct sample *samples,
                             size_t count) {
    struct rejection first = ACCEPTED;
    size_t against = 0;
    bool is_telling = false;
    for (size_t i = 0; i < count; i++) {
        const struct sign sign = sign_of(job, &samples[i]);
        if (sign.rule && (!against++ || (sign.is_telling && !is_telling))) {
            first = rejection_of(job, &samples[i], sign.rule);
            is_telling = sign.is_telling;
        }
    }
    is_telling |= against == count && first.rule == CENTRES; /* or nothing would be left */
    return 2 * against >= count && (is_telling || against >= FEWEST_UNUSUAL) ? first : ACCEPTED;
}

static bool are_normalised(const struct evfw_box_decode_desc *desc, const struct sample *samples,
                           size_t count) {
    if (desc->is_normalised || desc->axes[X].model_side <= LEAST_MODEL_SIDE)
        return false;
    bool is_under_a_pixel = false;
    for (const struct sample *sample = samples; sample < samples + count; sample++) {
        if (!all_within(sample->values, 4, -MOST_NORMALISED, MOST_NORMALISED))
            return false;
        for (size_t axis = X; axis <= Y; axis++) {
            const float low = desc->coding == CODING_CORNERS ? sample->values[axis] : 0;
            is_under_a_pixel |= sample->values[2 + axis] - low < 1;
        }
    }
    return is_under_a_pixel;
}

/* One box can be read either way. All over the input, only corners keep their order. */
static const char *spread_rule(const struct evfw_box_decode_desc *desc,
                               const struct sample *samples, size_t count) {
    const float edge = desc->is_normalised ? 0.75f : 0.75f * desc->axes[X].model_side;
    size_t inverted = 0;
    bool is_near_the_edge = false;
    for (const struct sample *sample = samples; sample < samples + count; sample++) {
        inverted += is_inverted(sample->values);
        is_near_the_edge |= sample->values[X] > edge && !is_uniform(sample->values);
    }
    if (desc->coding == CODING_CORNERS)
        return 4 * inverted >= 3 * SPREAD ? inversion_rule(desc) : NULL;
    return count == SPREAD && !inverted && is_near_the_edge ? CORNERS : NULL;
}

static struct rejection check_bins(const struct box_job *job, const candidate *best, size_t count) {
    struct rejection rejection = ACCEPTED;
    for (size_t i = 0; i < count; i++) {
        const struct place place = place_of(job, candidate_anchor(&job->desc, best[i]));
        if (!are_softmaxed(job, &place))
            return ACCEPTED;
        rejection = (struct rejection){SOFTMAXED, job->desc.levels[place.level].boxes.head, 1};
    }
    return rejection;
}

struct rejection check_labels(const struct box_job *job, const candidate *all, size_t count) {
    const struct evfw_box_decode_desc *desc = &job->desc;
    candidate best = 0; /* of those that name no class, so that the workers' order is no matter */
    for (size_t i = 0; i < count; i++)
        if (all[i] > best && candidate_class(desc, all[i]) == desc->label_count)
            best = all[i];
    if (!best)
        return ACCEPTED;
    const struct place place = place_of(job, candidate_anchor(desc, best));
    const struct evfw_box_field *field = &desc->levels[place.level].label;
    float label;
    read_field(job, field, &place, 1, &label);
    return (struct rejection){NO_CLASS, field->head, label};
}

struct rejection check_boxes(const struct box_job *job, const candidate *best, size_t count) {
    const struct evfw_box_decode_desc *desc = &job->desc;
    if (desc->coding == CODING_BINS)
        return check_bins(job, best, count);
    struct sample samples[CHECKED_CANDIDATES + SPREAD];
    size_t voters = 0;
    while (count--)
        voters += read_sample(job, candidate_anchor(&job->desc, best[count]), &samples[voters]);
    if (!voters || !is_in_pixels(desc))
        return vote(job, samples, voters);

    size_t spread = 0;
    for (uint32_t i = 0; i < SPREAD && job->anchor_count >= SPREAD; i++)
        spread += read_sample(job, spread_anchor(job, i), &samples[voters + spread]);
    if (are_normalised(desc, samples, voters + spread))
        return rejection_of(job, samples, desc->label_count ? FRACTIONS : NORMALISED);
    const struct rejection rejection = vote(job, samples, voters);
    return rejection.rule ? rejection
                          : rejection_of(job, samples, spread_rule(desc, samples + voters, spread));
}
