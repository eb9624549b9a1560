/* Finds whether the scores are logits or probabilities. docs/reference/operations/box-checks.md has
 * the rules. */
#include "values.h"

enum { FEWEST_TO_TELL = 8 };

/* What the finite values of a field are, over all levels. */
enum content { TOO_FEW, ZEROS, PROBABILITIES, LOGITS };

struct survey {
    enum content content;
    uint32_t head; /* and a value in it, of PROBABILITIES */
    float value;
};

/* False if a value is no probability. That ends the survey, so real logits cost one anchor. */
static bool survey_anchor(const float *values, uint32_t count, uint32_t *finite) {
    uint32_t own = 0, outside = 0;
    for (uint32_t k = 0; k < count; k++) {
        own += is_finite(values[k]);
        outside |= is_finite(values[k]) & !is_probability(values[k]);
    }
    *finite += own;
    return !outside;
}

static bool sums_to_one(const float *values, uint32_t count) {
    float total = 0;
    for (uint32_t k = 0; k < count; k++)
        total += values[k];
    return total >= 0.95f && total <= MOST_PROBABLE;
}

static struct survey survey_field(const struct box_job *job, bool is_objectness) {
    const uint32_t count = is_objectness ? 1 : job->desc.score_count;
    struct survey found = {ZEROS, 0, 0};
    uint32_t finite = 0;
    bool is_softmaxed = job->desc.activation == ACTIVATION_SOFTMAX && count > 1;
    float *values = job->checked;
    for (uint32_t anchor = 0; anchor < job->anchor_count; anchor++) {
        const struct place place = place_of(job, anchor);
        const struct evfw_box_level *level = &job->desc.levels[place.level];
        const struct evfw_box_field *field = is_objectness ? &level->objectness : &level->scores;
        read_field(job, field, &place, count, values);
        if (!survey_anchor(values, count, &finite))
            return (struct survey){LOGITS, 0, 0};
        if (finite < FEWEST_TO_TELL)
            is_softmaxed &= sums_to_one(values, count);
        const float value = found.content == ZEROS ? furthest(values, count) : 0;
        if (value != 0)
            found = (struct survey){PROBABILITIES, field->head, value};
    }
    return finite < FEWEST_TO_TELL && !is_softmaxed ? (struct survey){TOO_FEW, 0, 0} : found;
}

/* In these codings, zeros are an empty box, which is never a detection. */
static bool has_no_box(const struct box_job *job, const struct place *place) {
    const uint32_t coding = job->desc.coding;
    if (coding != CODING_DISTANCES && coding != CODING_CORNERS && coding != CODING_CENTRES &&
        coding != CODING_PEAKS)
        return false;
    float values[4];
    read_four(job, place, values);
    return furthest(values, 4) == 0;
}

/* Probabilities with a wrong scale or zero point are no longer in 0..1, but their background is
 * still flat, and near enough to 0 that a sigmoid lifts it over the threshold. */
static struct rejection check_background(const struct box_job *job) {
    const struct evfw_box_decode_desc *desc = &job->desc;
    if (desc->activation != ACTIVATION_SIGMOID || desc->has_objectness || desc->threshold == 0 ||
        job->anchor_count < SPREAD)
        return ACCEPTED;
    float *values = job->checked, bests[SPREAD], lowest = INFINITY;
    for (uint32_t i = 0; i < SPREAD; i++) {
        const struct place place = place_of(job, spread_anchor(job, i));
        read_field(job, &desc->levels[place.level].scores, &place, desc->score_count, values);
        bests[i] = greatest(values, desc->score_count);
        if (is_finite(bests[i]) &&
            (lowest = bests[i] < lowest ? bests[i] : lowest) < desc->least_raw)
            return ACCEPTED;
    }
    uint32_t flat = 0;
    for (uint32_t i = 0; i < SPREAD; i++) {
        const struct place place = place_of(job, spread_anchor(job, i));
        flat += is_finite(bests[i]) && bests[i] - lowest <= 0.05f && !has_no_box(job, &place);
    }
    if (4 * flat < 3 * SPREAD || fabsf(lowest) > MOST_PROBABLE)
        return ACCEPTED;
    return (struct rejection){
        "the background passes, so check score_activation, scale and zero_point",
        desc->levels[0].scores.head, lowest};
}

static struct rejection compare_with_values(struct box_job *job) {
    struct evfw_box_decode_desc *desc = &job->desc;
    const struct survey scores = survey_field(job, false);
    const struct survey objectness =
        desc->has_objectness ? survey_field(job, true) : (struct survey){TOO_FEW, 0, 0};
    const struct survey *likely = scores.content == PROBABILITIES ? &scores : &objectness;
    const bool has_logits = scores.content == LOGITS || objectness.content == LOGITS;
    if (likely->content == PROBABILITIES && has_logits)
        return (struct rejection){
            "one score_activation serves objectness and scores, but only one holds logits",
            likely->head, likely->value};
    if (likely->content == PROBABILITIES && !desc->is_activation_assumed)
        return (struct rejection){"probabilities need score_activation identity; all are in 0..1",
                                  likely->head, likely->value};
    if (desc->is_activation_assumed && !has_logits &&
        (likely->content == PROBABILITIES || scores.content == ZEROS))
        desc->activation = ACTIVATION_IDENTITY;
    return scores.content == LOGITS ? check_background(job) : ACCEPTED;
}

static struct rejection check_field(const struct box_job *job, const struct evfw_box_field *field,
                                    const struct place *place, uint32_t count) {
    float *values = job->checked;
    read_field(job, field, place, count, values);
    const float value = furthest(values, count);
    if (fabsf(value) <= MOST_PROBABLE)
        return ACCEPTED;
    return (struct rejection){
        "logits need score_activation sigmoid or softmax; identity takes 0..1", field->head, value};
}

struct rejection check_probabilities(const struct box_job *job, uint32_t anchor) {
    const struct evfw_box_decode_desc *desc = &job->desc;
    if (desc->activation != ACTIVATION_IDENTITY)
        return ACCEPTED;
    const struct place place = place_of(job, anchor);
    const struct evfw_box_level *level = &desc->levels[place.level];
    const struct rejection rejection = check_field(job, &level->scores, &place, desc->score_count);
    return rejection.rule || !desc->has_objectness
               ? rejection
               : check_field(job, &level->objectness, &place, 1);
}

/* Codes that span no more than 1 are no logits, so none of their values is negative. */
static struct rejection check_zero_point(const struct box_job *job, uint32_t level) {
    const struct evfw_box_field *field = &job->desc.levels[level].scores;
    const struct head *head = &job->heads[field->head];
    if (head->tensor.type != TENSOR_INT8 || 255 * head->scale > MOST_PROBABLE)
        return ACCEPTED;
    const struct place place = {.level = level};
    float *values = job->checked;
    read_field(job, field, &place, job->desc.score_count, values);
    for (uint32_t k = 0; k < job->desc.score_count; k++)
        if (values[k] < LEAST_PROBABLE)
            return (struct rejection){
                "a probability is negative, so check zero_point, which is subtracted", field->head,
                values[k]};
    return ACCEPTED;
}

struct rejection settle_activation(struct box_job *job) {
    struct evfw_box_decode_desc *desc = &job->desc;
    struct rejection rejection = ACCEPTED;
    for (uint32_t index = 0; index < desc->level_count && !rejection.rule; index++)
        rejection = check_zero_point(job, index);
    if (!rejection.rule && desc->activation != ACTIVATION_IDENTITY)
        rejection = compare_with_values(job);
    if (desc->activation == ACTIVATION_IDENTITY) /* a factor may be a little above 1 */
        desc->least_raw = desc->has_objectness && !desc->thresholds_factors ? 0 : desc->threshold;
    /* Nearly every anchor of a real head is background, whose logits are far from 0..1. */
    for (uint32_t index = 0; index < desc->level_count && !rejection.rule; index++)
        rejection = check_probabilities(job, job->levels[index].first_anchor);
    return rejection;
}
