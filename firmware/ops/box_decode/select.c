/* From ranked candidates to the outputs. A box is decoded only when its turn comes. */
#include "values.h"

/* Half away from zero, for 0..BOX_MAX_SIDE. Adding 0.5 would round once too often. */
static inline float rounded(float x) {
    const int32_t whole = (int32_t)x;
    return (float)(whole + (x - (float)whole >= 0.5f));
}

static inline float side(const struct corners *box, size_t axis) {
    return box->high[axis] - box->low[axis];
}

static inline bool has_area(const struct corners *box) {
    return (side(box, X) > 0) & (side(box, Y) > 0);
}

static inline float area(const struct corners *box) {
    return side(box, X) * side(box, Y);
}

static inline float within(const struct evfw_box_axis *axis, float x) {
    const float end = axis->destination + axis->destination_side;
    return x < axis->destination ? axis->destination : x > end ? end : x;
}

static struct corners for_nms(const struct evfw_box_decode_desc *desc, struct corners box) {
    for (size_t axis = X; axis <= Y && desc->clips_before_nms; axis++) {
        box.low[axis] = within(&desc->axes[axis], box.low[axis]);
        box.high[axis] = within(&desc->axes[axis], box.high[axis]);
    }
    flush_tiny(box.low, 2);
    flush_tiny(box.high, 2);
    return box;
}

static struct corners in_image(const struct evfw_box_decode_desc *desc, struct corners box) {
    const bool is_whole = desc->coding != CODING_PROPOSALS;
    for (size_t axis = X; axis <= Y; axis++) {
        const float low = to_image(&desc->axes[axis], box.low[axis]);
        const float high = to_image(&desc->axes[axis], box.high[axis]);
        box.low[axis] = is_whole ? rounded(low) : low;
        box.high[axis] = is_whole ? rounded(high) : high;
    }
    return box;
}

static inline bool overlaps(const struct corners *a, const struct corners *b, float threshold) {
    struct corners both;
    for (size_t axis = X; axis <= Y; axis++) {
        both.low[axis] = a->low[axis] > b->low[axis] ? a->low[axis] : b->low[axis];
        both.high[axis] = a->high[axis] < b->high[axis] ? a->high[axis] : b->high[axis];
    }
    return has_area(&both) && area(&both) / ((area(a) + area(b)) - area(&both)) > threshold;
}

static bool is_suppressed(const struct box_job *job, const struct corners *box, uint32_t latest) {
    const float threshold = job->desc.iou_threshold;
    for (uint32_t link = threshold > 0 ? latest : 0; link; link = job->kept[link - 1].earlier)
        if (overlaps(box, &job->kept[link - 1].in_nms, threshold))
            return true;
    return false;
}

static inline void write_slot(uint8_t *port, size_t slot, const void *value, size_t size) {
    memcpy(port + slot * size, value, size);
}

static void write_pose(const struct box_job *job, const struct place *place) {
    const struct evfw_box_level *level = &job->desc.levels[place->level];
    float points[3 * BOX_KEYPOINTS];
    read_field(job, &level->extra, place, 3 * BOX_KEYPOINTS, points);
    for (float *point = points; point < points + 3 * BOX_KEYPOINTS; point += 3) {
        if (!all_finite(point, 3)) {
            point[0] = point[1] = point[2] = 0;
            continue;
        }
        if (job->desc.extra_kind == EXTRA_DECODED_POSE) {
            for (size_t axis = X; axis <= Y; axis++)
                point[axis] = to_image(&job->desc.axes[axis], point[axis]);
            continue;
        }
        for (size_t axis = X; axis <= Y; axis++) {
            const float cell = (float)place->cell[axis];
            const float in_cells = job->desc.extra_kind == EXTRA_DOUBLED_POSE
                                       ? point[axis] * 2 + cell
                                       : point[axis] + (cell + 0.5f);
            point[axis] = to_image(&job->desc.axes[axis], in_cells * level->strides[axis]);
        }
        point[2] = sigmoid(point[2]);
    }
    write_slot(job->extra, job->count, points, sizeof points);
}

static void write_detection(const struct box_job *job, candidate best, const struct place *place,
                            const struct corners *at) {
    struct kept *box = &job->kept[job->count];
    const float exact[4] = {at->low[X], at->low[Y], side(at, X), side(at, Y)};
    const int32_t whole[4] = {(int32_t)exact[0], (int32_t)exact[1], (int32_t)exact[2],
                              (int32_t)exact[3]};
    const float score = candidate_score(best);
    const uint32_t class = candidate_class(&job->desc, best);
    const bool is_proposal = job->desc.coding == CODING_PROPOSALS;
    write_slot(job->boxes, job->count, is_proposal ? (const void *)exact : whole, sizeof whole);
    write_slot(job->scores, job->count, &score, sizeof score);
    write_slot(job->classes, job->count, &class, sizeof class);
    if (is_proposal)
        write_slot(job->extra, job->count, &place->level, sizeof place->level);
    else if (job->desc.extra_kind == EXTRA_MASKS) {
        read_field(job, &job->desc.levels[place->level].extra, place, BOX_MASK_CHANNELS,
                   box->coefficients);
        flush_tiny(box->coefficients, BOX_MASK_CHANNELS);
    } else if (job->desc.extra_kind != EXTRA_NONE)
        write_pose(job, place);
}

static void clear_unused(const struct box_job *job, uint8_t *port, const struct evfw_span *span) {
    const size_t slot_bytes = (size_t)span->size / job->desc.capacity;
    if (slot_bytes)
        memset(port + job->count * slot_bytes, 0, (job->desc.capacity - job->count) * slot_bytes);
}

void select_boxes(struct box_job *job, struct ranking *ranking) {
    const struct evfw_box_decode_desc *desc = &job->desc;
    const bool is_by_level = desc->coding == CODING_PROPOSALS;
    uint32_t unseen = desc->capacity; /* the first of the kept that left nothing in the image */
    uint32_t latest_in_level[BOX_MAX_LEVELS] = {0};
    memset(job->latest, 0, class_span(desc) * sizeof *job->latest);
    job->count = 0;
    for (size_t rank = 0; rank < ranking->count && job->count < unseen; rank++) {
        const candidate best = *ranked(ranking, rank);
        const struct place place = place_of(job, candidate_anchor(desc, best));
        uint32_t *latest =
            is_by_level ? &latest_in_level[place.level] : &job->latest[candidate_class(desc, best)];
        struct corners in_model;
        if (!decode_box[job->port->isa](job, &place, &in_model))
            continue;
        const struct corners in_nms = for_nms(desc, in_model);
        if (!has_area(&in_nms) || is_suppressed(job, &in_nms, *latest))
            continue;
        const struct corners mapped = in_image(desc, in_nms);
        const uint32_t index = has_area(&mapped) ? job->count : --unseen;
        job->kept[index].in_nms = in_nms;
        job->kept[index].in_model = in_model;
        job->kept[index].earlier = *latest;
        *latest = index + 1;
        if (has_area(&mapped)) {
            write_detection(job, best, &place, &mapped);
            job->count++;
        }
    }
    write_slot(job->count_port, 0, &job->count, sizeof job->count);
    clear_unused(job, job->boxes, &desc->boxes);
    clear_unused(job, job->scores, &desc->scores);
    clear_unused(job, job->classes, &desc->classes);
    clear_unused(job, job->extra, &desc->extra);
}
