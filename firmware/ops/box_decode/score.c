/* The exact score of each anchor in a marked cell. */
#include "common/arena.h"
#include "values.h"

_Static_assert((BOX_MAX_CELL_ANCHORS + 2) * (BOX_MAX_CLASSES + 1) * sizeof(float) <=
                   EVFW_SCRATCH_BYTES,
               "a cell's scores fit");

struct scorer {
    const struct box_job *job;
    const struct evfw_box_level *fields;
    float *values;   /* one anchor's scores, with room for a whole number of lanes */
    float *together; /* every anchor's, where their channels take turns; otherwise NULL */
};

static float softmax_total(float *values, uint32_t count, float top) {
    const size_t padded = evfw_round_up(count, SUM_LANES);
    for (size_t k = count; k < padded; k++)
        values[k] = -INFINITY;
    for (size_t k = 0; k < padded; k++)
        values[k] = exponential(values[k] - top);
    float lanes[SUM_LANES] = {0};
    for (size_t k = 0; k < padded; k += SUM_LANES)
        for (size_t lane = 0; lane < SUM_LANES; lane++)
            lanes[lane] += values[k + lane];
    return join_lanes(lanes);
}

static bool is_peak(const struct scorer *scorer, const struct place *place, uint32_t class,
                    float value) {
    const struct level *level = &scorer->job->levels[place->level];
    struct evfw_box_field field = scorer->fields->scores;
    field.first += class * field.step;
    struct place near = *place;
    for (uint32_t i = 0; i < 9; i++) {
        near.cell[X] = place->cell[X] + i % 3 - 1;
        near.cell[Y] = place->cell[Y] + i / 3 - 1;
        if (i == 4 || near.cell[X] >= level->columns || near.cell[Y] >= level->rows)
            continue;
        float other;
        read_field(scorer->job, &field, &near, 1, &other);
        if (other > value)
            return false;
    }
    return true;
}

static void read_scores(const struct scorer *scorer, const struct place *place) {
    const uint32_t count = scorer->job->desc.score_count;
    if (!scorer->together)
        read_field(scorer->job, &scorer->fields->scores, place, count, scorer->values);
    else
        for (size_t k = 0; k < count; k++)
            scorer->values[k] = scorer->together[k * scorer->fields->anchors + place->anchor];
}

/* The class that an anchor names, or `label_count` if that is no class. False if it is not finite.
 */
static bool read_label(const struct scorer *scorer, const struct place *place, uint32_t *class) {
    const uint32_t count = scorer->job->desc.label_count;
    float label;
    read_field(scorer->job, &scorer->fields->label, place, 1, &label);
    *class = (uint32_t)clipped(label, (float)count);
    if ((float)*class != label)
        *class = count;
    return is_finite(label);
}

static uint32_t score_each_class(const struct scorer *scorer, uint32_t number, candidate *found) {
    const struct evfw_box_decode_desc *desc = &scorer->job->desc;
    uint32_t count = 0;
    for (uint32_t class = 0; class < desc->score_count; class++) {
        const float value = scorer->values[class];
        if (value < desc->least_raw || !is_finite(value))
            continue;
        const float score = desc->activation == ACTIVATION_SIGMOID ? sigmoid(value) : value;
        if (score >= desc->threshold)
            found[count++] = candidate_of(desc, score + 0.0f, number, class);
    }
    return count;
}

/* Returns how many candidates the anchor gives. */
static uint32_t score_anchor(const struct scorer *scorer, const struct place *place,
                             uint32_t number, candidate *found) {
    const struct evfw_box_decode_desc *desc = &scorer->job->desc;
    float objectness = 1;
    if (desc->has_objectness) {
        read_field(scorer->job, &scorer->fields->objectness, place, 1, &objectness);
        if (!is_finite(objectness) || objectness < desc->least_raw)
            return 0;
    }
    read_scores(scorer, place);
    float *values = scorer->values;
    const uint32_t first = first_class(desc), count = class_count(desc);
    const float best = greatest(values + first, count);
    const float background = desc->background ? values[first ? 0 : count] : -INFINITY;
    if (!is_finite(best) || (desc->background && !is_finite(background)))
        return 0;
    /* A softmax is at most the sigmoid of the lead over the background. */
    const bool is_softmax = desc->activation == ACTIVATION_SOFTMAX;
    if ((is_softmax ? best - background : best) < desc->least_raw)
        return 0;

    if (desc->is_multi_label)
        return score_each_class(scorer, number, found);
    const uint32_t winner = first + first_equal(values + first, count, best);
    uint32_t class = winner;
    if (desc->label_count && !read_label(scorer, place, &class))
        return 0;
    float score = best;
    if (is_softmax) {
        const float top = background > best ? background : best;
        score = exponential(best - top) / softmax_total(values, desc->score_count, top);
    } else if (desc->activation == ACTIVATION_SIGMOID)
        score = sigmoid(best);
    if (desc->has_objectness)
        score *= desc->activation == ACTIVATION_IDENTITY ? objectness : sigmoid(objectness);
    *found = candidate_of(desc, score + 0.0f, number, class);
    return is_finite(score) && score >= desc->threshold &&
           (desc->coding != CODING_PEAKS || is_peak(scorer, place, winner, best));
}

/* Reads a cell whose anchors take turns. False if none of them can lead its background enough. */
static bool read_together(const struct scorer *scorer, const struct place *place) {
    const struct evfw_box_decode_desc *desc = &scorer->job->desc;
    const struct evfw_box_field whole = {scorer->fields->scores.head, scorer->fields->scores.first,
                                         0, 1};
    const uint32_t anchors = scorer->fields->anchors;
    read_field(scorer->job, &whole, place, anchors * desc->score_count, scorer->together);
    if (desc->activation != ACTIVATION_SOFTMAX || desc->background != BACKGROUND_FIRST)
        return true;
    const float best = greatest(scorer->together + anchors, anchors * class_count(desc));
    for (uint32_t anchor = 0; anchor < anchors; anchor++)
        if (!(best - scorer->together[anchor] < desc->least_raw))
            return true;
    return false;
}

static inline uint32_t next_marked(const uint8_t *marks, uint32_t cell, uint32_t end) {
    for (uint64_t eight; cell + sizeof eight <= end; cell += sizeof eight) {
        memcpy(&eight, marks + cell, sizeof eight);
        if (eight)
            break;
    }
    while (cell < end && !marks[cell])
        cell++;
    return cell;
}

uint32_t EVFW_TIERED(score_cells)(const struct box_job *job, uint32_t index, struct area area,
                                  candidate *found, void *scratch) {
    const struct level *level = &job->levels[index];
    const struct evfw_box_level *fields = &job->desc.levels[index];
    struct arena arena = arena_open(scratch);
    struct scorer scorer = {job, fields, NULL, NULL};
    scorer.values = arena_take(&arena, (job->desc.score_count + SUM_LANES) * sizeof(float));
    if (fields->anchors > 1 && fields->scores.anchor_step == 1 &&
        fields->scores.step == fields->anchors)
        scorer.together =
            arena_take(&arena, fields->anchors * job->desc.score_count * sizeof(float));

    const uint8_t *marks = job->marks + level->first_cell;
    const uint32_t end = (area.bottom - 1) * level->columns + area.right;
    uint32_t count = 0;
    for (uint32_t cell = area.top * level->columns + area.left;
         (cell = next_marked(marks, cell, end)) < end; cell++) {
        struct place place = {index, {cell % level->columns, cell / level->columns}, 0};
        if (scorer.together && !read_together(&scorer, &place))
            continue;
        const uint32_t first = level->first_anchor + cell * fields->anchors;
        for (; place.anchor < fields->anchors; place.anchor++)
            count += score_anchor(&scorer, &place, first + place.anchor, found + count);
    }
    arena_close(&arena);
    return count;
}
