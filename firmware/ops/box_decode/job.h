/* One execution's context, which lives in its workspace, and the stages that share it. */
#pragma once

#include "common/floats.h"
#include "common/head/head.h"
#include "common/heap.h"
#include "descriptor.h"

enum { X, Y };

/* A key for the heap. The greater is the better: a score, then the earlier anchor, then the lower
 * class. */
typedef uint64_t candidate;

/* More than any class of a candidate. A label that names no class becomes `label_count`. */
static inline uint32_t class_span(const struct evfw_box_decode_desc *desc) {
    return desc->label_count ? desc->label_count + 1 : desc->score_count;
}

static inline uint32_t candidates_per_anchor(const struct evfw_box_decode_desc *desc) {
    return desc->is_multi_label ? desc->score_count : 1;
}

static inline candidate candidate_of(const struct evfw_box_decode_desc *desc, float score,
                                     uint32_t anchor, uint32_t class) {
    const uint32_t key = (uint32_t)float_key(float_bits(score)) ^ 1u << 31;
    return (candidate)key << 32 | ~(anchor * class_span(desc) + class);
}

static inline float float_of_key(int32_t key) {
    return float_of_bits((uint32_t)float_key((uint32_t)key));
}

static inline float candidate_score(candidate one) {
    return float_of_key((int32_t)((uint32_t)(one >> 32) ^ 1u << 31));
}

static inline uint32_t candidate_anchor(const struct evfw_box_decode_desc *desc, candidate one) {
    return ~(uint32_t)one / class_span(desc);
}

static inline uint32_t candidate_class(const struct evfw_box_decode_desc *desc, candidate one) {
    return ~(uint32_t)one % class_span(desc);
}

struct level {
    uint32_t rows, columns;
    uint32_t first_cell, first_anchor; /* counting through all levels */
    uint32_t found[EVFW_MAX_WORKERS];  /* candidates in each part */
};

/* Where an anchor is. */
struct place {
    uint32_t level, cell[2], anchor;
};

struct corners {
    float low[2], high[2];
};

struct kept {
    struct corners in_nms;
    uint32_t earlier; /* 1 + the index of the last box before it in its group, or 0 */
    struct corners in_model;
    float coefficients[BOX_MASK_CHANNELS];
};

struct box_job {
    struct evfw_box_decode_desc desc;
    const struct evfw_port *port;
    struct head heads[BOX_MAX_HEADS];
    struct level levels[BOX_MAX_LEVELS];
    uint32_t anchor_count, count;
    candidate *candidates; /* room for all that every anchor can give */
    uint32_t *latest;      /* as `earlier`, for the next box of each class */
    float *checked;        /* one anchor's scores, for the checks, which run on one thread */
    struct kept *kept;     /* by slot; and from the end, those that left nothing in the image */
    uint8_t *marks;        /* one for each cell */
    uint8_t *boxes, *scores, *classes, *count_port, *extra;
};

_Static_assert(sizeof(struct box_job) <= BOX_CONTEXT_BYTES, "the host sizes the workspace");
_Static_assert(sizeof(struct kept) <= BOX_KEPT_BYTES, "the host sizes the workspace");
_Static_assert(sizeof(candidate) == BOX_CANDIDATE_BYTES, "the host sizes the workspace");
_Static_assert(sizeof(uint32_t) + sizeof(float) == BOX_CLASS_BYTES, "the host sizes the workspace");

/* Cells that are consecutive in raster order: whole rows, or part of a level's only row. */
struct area {
    uint32_t top, bottom, left, right;
};

/* A value that contradicts the request. */
struct rejection {
    const char *rule; /* or NULL, if there is none */
    uint32_t head;
    float value;
};

#define ACCEPTED ((struct rejection){NULL, 0, 0})

/* Candidates, ordered only as far as they were asked for. */
struct ranking {
    struct heap rest;
    size_t count;
};

/* The best has rank 0. Those that were ordered end the array, the best last. */
static inline const candidate *ranked(struct ranking *ranking, size_t rank) {
    const size_t at = ranking->count - 1 - rank;
    while (ranking->rest.count > at)
        heap_take(&ranking->rest);
    return ranking->rest.keys + at;
}

static inline struct place place_of(const struct box_job *job, uint32_t anchor) {
    uint32_t index = job->desc.level_count - 1;
    while (anchor < job->levels[index].first_anchor)
        index--;
    const uint32_t each = job->desc.levels[index].anchors, columns = job->levels[index].columns;
    const uint32_t local = anchor - job->levels[index].first_anchor, cell = local / each;
    return (struct place){index, {cell % columns, cell / columns}, local % each};
}

enum { SPREAD = 16 };

/* One of SPREAD anchors, evenly spaced through all levels. */
static inline uint32_t spread_anchor(const struct box_job *job, uint32_t index) {
    return evfw_split(job->anchor_count - 1, index, SPREAD - 1);
}

/* The scores that can win: all but the background. */
static inline uint32_t first_class(const struct evfw_box_decode_desc *desc) {
    return desc->background == BACKGROUND_FIRST;
}

static inline uint32_t class_count(const struct evfw_box_decode_desc *desc) {
    return desc->score_count - (desc->background != BACKGROUND_NONE);
}

/* NaN and -0 become 0. */
static inline float clipped(float x, float limit) {
    return x > 0 ? (x < limit ? x : limit) : 0;
}

/* Dividing last keeps an exact half exact, which a rounded scale would not. */
static inline float to_image(const struct evfw_box_axis *axis, float x) {
    const float in_source = (x - axis->destination) * axis->source_side / axis->destination_side;
    return clipped(in_source + axis->source, (float)axis->image_side);
}

/* fields.c. An anchor's first `count` values. */
void read_any_field(const struct box_job *job, const struct evfw_box_field *field,
                    const struct place *place, uint32_t count, float *values);

/* The same, with the usual case inline, so that it has the caller's instruction set. */
static inline void read_field(const struct box_job *job, const struct evfw_box_field *field,
                              const struct place *place, uint32_t count, float *restrict values) {
    const struct head *head = &job->heads[field->head];
    const struct tensor *tensor = &head->tensor;
    if (tensor->type != TENSOR_INT8 || tensor->storage != TENSOR_LINEAR || field->step != 1 ||
        job->desc.is_transposed) {
        read_any_field(job, field, place, count, values);
        return;
    }
    const uint8_t *codes = tensor->memory + place->cell[Y] * tensor->strides[AXIS_H] +
                           place->cell[X] * tensor->strides[AXIS_W] + field->first +
                           place->anchor * field->anchor_step;
    for (size_t i = 0; i < count; i++)
        values[i] = head_dequantize(head, (int8_t)codes[i]);
}

/* The box values of any coding but bins. */
static inline void read_four(const struct box_job *job, const struct place *place,
                             float values[4]) {
    const struct evfw_box_level *level = &job->desc.levels[place->level];
    if (job->desc.coding == CODING_PEAKS) {
        read_field(job, &level->offset, place, 2, values);
        read_field(job, &level->boxes, place, 2, values + 2);
    } else
        read_field(job, &level->boxes, place, 4, values);
}

/* screen.c. One patch of a head, to be compared with a bound. */
struct screen {
    enum stored_as stored_as;
    int32_t below;      /* a value passes if its key exceeds this */
    const uint8_t *end; /* of the head: a vector may cover holes, but not pass this */
    struct grid grid;
    struct extent extent;
    uint8_t *marks; /* one for each pixel, set if any of its channels passes */
    size_t marks_per_row;
};

typedef void screen_fn(const struct screen *screen);
EVFW_BASE_TIERS(screen_fn, screen_cells);

/* fields.c. Marks the cells of `area` in which an anchor may reach the threshold. */
void mark_cells(const struct box_job *job, uint32_t level, struct area area);

/* activation.c. Changes an assumed activation to identity, if the heads hold probabilities. */
struct rejection settle_activation(struct box_job *job);

/* Under identity, an anchor's scores must be probabilities. */
struct rejection check_probabilities(const struct box_job *job, uint32_t anchor);

/* box_checks.c. `best` has the best candidates, the very best last. */
enum { CHECKED_CANDIDATES = 8 };
struct rejection check_boxes(const struct box_job *job, const candidate *best, size_t count);

/* Every candidate's label must name a class. */
struct rejection check_labels(const struct box_job *job, const candidate *all, size_t count);

/* score.c. Writes the candidates of the marked cells, and returns how many. */
typedef uint32_t score_fn(const struct box_job *job, uint32_t level, struct area area,
                          candidate *found, void *scratch);
EVFW_BASE_TIERS(score_fn, score_cells);

/* candidates.c */
struct ranking find_candidates(struct box_job *job);

/* coding.c. An anchor's box in the model's pixels, if that is finite. */
typedef bool decode_fn(const struct box_job *job, const struct place *place, struct corners *box);
EVFW_BASE_TIERS(decode_fn, decode_box);

/* select.c. Takes candidates until the outputs are full, and writes all of those but masks. */
void select_boxes(struct box_job *job, struct ranking *ranking);

/* masks.c. A task for each worker. */
EVFW_BASE_TIERS(evfw_task, draw_masks);
