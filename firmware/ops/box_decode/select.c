/* From ranked candidates to the outputs. A box is decoded only when its turn comes. */
#include "box_decode/floats.h"
#include "box_decode/job.h"

static struct place place_of(const struct box_job *job, uint32_t anchor) {
    uint32_t index = job->desc.level_count - 1;
    while (anchor < job->levels[index].first_anchor)
        index--;
    const uint32_t each = job->desc.levels[index].anchors, columns = job->levels[index].columns;
    const uint32_t local = anchor - job->levels[index].first_anchor, cell = local / each;
    return (struct place){index, {cell % columns, cell / columns}, local % each};
}

/* Half away from zero, for 0..BOX_MAX_SIDE. Adding 0.5 would round once too often. */
static inline float rounded(float x) {
    const int32_t whole = (int32_t)x;
    return (float)(whole + (x - (float)whole >= 0.5f));
}

/* False if nothing is left of the box. */
static bool map_to_image(const struct box_job *job, struct kept *box, bool is_whole) {
    bool has_area = true;
    for (size_t axis = X; axis <= Y; axis++) {
        const float low = to_image(&job->desc.axes[axis], box->in_model.low[axis]);
        const float high = to_image(&job->desc.axes[axis], box->in_model.high[axis]);
        box->in_image.low[axis] = is_whole ? rounded(low) : low;
        box->in_image.high[axis] = is_whole ? rounded(high) : high;
        has_area &= box->in_image.high[axis] > box->in_image.low[axis];
    }
    return has_area;
}

static inline float side(const struct corners *box, size_t axis) {
    return box->high[axis] - box->low[axis];
}

static inline uint32_t whole_area(const struct corners *box) {
    return (uint32_t)side(box, X) * (uint32_t)side(box, Y);
}

static inline bool overlaps(const struct corners *a, const struct corners *b, float threshold,
                            bool is_whole) {
    struct corners both;
    for (size_t axis = X; axis <= Y; axis++) {
        both.low[axis] = a->low[axis] > b->low[axis] ? a->low[axis] : b->low[axis];
        both.high[axis] = a->high[axis] < b->high[axis] ? a->high[axis] : b->high[axis];
    }
    if (!((side(&both, X) > 0) & (side(&both, Y) > 0)))
        return false;
    const float shared = side(&both, X) * side(&both, Y);
    const float either = is_whole ? (float)(whole_area(a) + whole_area(b) - whole_area(&both))
                                  : (side(a, X) * side(a, Y) + side(b, X) * side(b, Y)) - shared;
    return shared / either > threshold;
}

static bool is_suppressed(const struct box_job *job, const struct kept *box, bool is_whole) {
    const float threshold = job->desc.iou_threshold;
    for (uint32_t link = threshold > 0 ? box->earlier : 0; link; link = job->kept[link - 1].earlier)
        if (overlaps(&box->in_image, &job->kept[link - 1].in_image, threshold, is_whole))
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
                            struct kept *box) {
    const struct corners *at = &box->in_image;
    const float exact[4] = {at->low[X], at->low[Y], side(at, X), side(at, Y)};
    const int32_t whole[4] = {(int32_t)exact[0], (int32_t)exact[1], (int32_t)exact[2],
                              (int32_t)exact[3]};
    const float score = candidate_score(best);
    const uint32_t class = candidate_class(best);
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

void select_boxes(struct box_job *job, struct heap ranking) {
    static decode_fn *const tiers[EVFW_ISA_COUNT] = EVFW_BASE_TIER_TABLE(decode_box);
    const struct evfw_box_decode_desc *desc = &job->desc;
    const bool is_whole = desc->coding != CODING_PROPOSALS;
    memset(job->latest, 0, sizeof job->latest);
    for (job->count = 0; ranking.count && job->count < desc->capacity;) {
        const candidate best = heap_take(&ranking);
        const struct place place = place_of(job, candidate_anchor(best));
        uint32_t *latest = &job->latest[is_whole ? candidate_class(best) : place.level];
        struct kept *box = &job->kept[job->count];
        box->earlier = *latest;
        if (!tiers[job->port->isa](job, &place, &box->in_model) ||
            !map_to_image(job, box, is_whole) || is_suppressed(job, box, is_whole))
            continue;
        write_detection(job, best, &place, box);
        *latest = ++job->count;
    }
    write_slot(job->count_port, 0, &job->count, sizeof job->count);
    clear_unused(job, job->boxes, &desc->boxes);
    clear_unused(job, job->scores, &desc->scores);
    clear_unused(job, job->classes, &desc->classes);
    clear_unused(job, job->extra, &desc->extra);
}
