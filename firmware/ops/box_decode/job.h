/* One execution's context, which lives in its workspace, and the stages that share it. */
#pragma once

#include "box_decode/candidate.h"
#include "box_decode/descriptor.h"
#include "head/head.h"

enum { X, Y };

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
    struct corners in_image;
    uint32_t earlier; /* 1 + the slot of the last box before it in its group, or 0 */
    struct corners in_model;
    float coefficients[BOX_MASK_CHANNELS];
};

struct box_job {
    struct evfw_box_decode_desc desc;
    const struct evfw_port *port;
    struct head heads[BOX_MAX_HEADS];
    struct level levels[BOX_MAX_LEVELS];
    uint32_t latest[BOX_MAX_CLASSES + 1]; /* as `earlier`, for the next box of each group */
    uint32_t count;
    candidate *candidates; /* room for every anchor */
    struct kept *kept;
    uint8_t *marks; /* one for each cell */
    uint8_t *boxes, *scores, *classes, *count_port, *extra;
};

_Static_assert(sizeof(struct box_job) <= BOX_CONTEXT_BYTES, "the host sizes the workspace");
_Static_assert(sizeof(struct kept) <= BOX_KEPT_BYTES, "the host sizes the workspace");
_Static_assert(sizeof(candidate) == BOX_CANDIDATE_BYTES, "the host sizes the workspace");
_Static_assert(BOX_MAX_CLASSES < 1 << CLASS_BITS && BOX_MAX_ANCHORS <= 1 << (32 - CLASS_BITS),
               "a candidate holds both");

/* Cells that are consecutive in raster order: whole rows, or part of a level's only row. */
struct area {
    uint32_t top, bottom, left, right;
};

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

/* Marks the cells of `area` in which an anchor may reach the threshold. */
void mark_cells(const struct box_job *job, uint32_t level, struct area area);

/* score.c. Writes the candidates of the marked cells, and returns how many. */
typedef uint32_t score_fn(const struct box_job *job, uint32_t level, struct area area,
                          candidate *found, void *scratch);
EVFW_DECLARE_BASE_TIERS(score_fn, score_cells);

/* candidates.c */
struct heap find_candidates(struct box_job *job);

/* coding.c. An anchor's box in the model's pixels, if that is finite. */
typedef bool decode_fn(const struct box_job *job, const struct place *place, struct corners *box);
EVFW_DECLARE_BASE_TIERS(decode_fn, decode_box);

/* select.c. Takes candidates until the outputs are full, and writes all of those but masks. */
void select_boxes(struct box_job *job, struct heap ranking);

/* masks.c. A task for each worker. */
EVFW_DECLARE_BASE_TIERS(evfw_task, draw_masks);
