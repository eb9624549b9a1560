/* BoxDecode: validation, and the order of the stages. */
#include "job.h"

static evfw_refusal check_basis(const struct evfw_box_decode_desc *desc) {
    if (desc->basis >= desc->head_count)
        return "basis: must be a head";
    const struct evfw_head_tensor *basis = &desc->heads[desc->basis];
    if (desc->is_basis_planar)
        return basis->height == BOX_MASK_CHANNELS && basis->width <= BOX_MAX_BASIS_SIDE &&
                       basis->channels <= BOX_MAX_BASIS_SIDE
                   ? NULL
                   : "basis: must be a head of [32, H, W], with sides up to 8192";
    return basis->height == BOX_MASK_SIDE && basis->width == BOX_MASK_SIDE &&
                   basis->channels == BOX_MASK_CHANNELS
               ? NULL
               : "basis: must be a head of [160, 160, 32]";
}

static evfw_refusal check_classes(const struct evfw_box_decode_desc *desc) {
    if (!evfw_within(class_count(desc), 1, BOX_MAX_CLASSES))
        return "score_count: must hold 1..8192 classes";
    if (desc->label_count > BOX_MAX_CLASSES || (desc->label_count && desc->score_count != 1))
        return "label_count: must be 0, or 1..8192 with one score";
    if (desc->is_multi_label &&
        (desc->label_count || desc->has_objectness || desc->background != BACKGROUND_NONE ||
         desc->activation == ACTIVATION_SOFTMAX || desc->coding != CODING_CENTRES))
        return "is_multi_label: needs centres, and scores that each stand alone";
    return NULL;
}

static evfw_refusal check_parameters(const struct evfw_box_decode_desc *desc) {
    if (!evfw_within(desc->head_count, 1, BOX_MAX_HEADS) ||
        !evfw_within(desc->level_count, 1, BOX_MAX_LEVELS))
        return "head_count, level_count: must be 1..19 and 1..6";
    if (desc->coding >= CODINGS || desc->activation >= ACTIVATIONS ||
        desc->background >= BACKGROUNDS || desc->extra_kind >= EXTRAS)
        return "coding, activation, background, extra_kind: unknown";
    if (desc->coding == CODING_PROPOSALS && desc->extra_kind != EXTRA_NONE)
        return "extra_kind: proposals have their levels instead";
    if (!evfw_within(desc->capacity, 1, BOX_MAX_CAPACITY))
        return "capacity: must be 1..65536";
    if (!evfw_within(desc->axes[X].image_side, 1, BOX_MAX_SIDE) ||
        !evfw_within(desc->axes[Y].image_side, 1, BOX_MAX_SIDE))
        return "axes.image_side: must be 1..32768";
    const evfw_refusal refusal = check_classes(desc);
    return refusal || desc->extra_kind != EXTRA_MASKS ? refusal : check_basis(desc);
}

static struct extent extent_of(const struct evfw_box_decode_desc *desc, uint32_t index) {
    const struct evfw_head_tensor *head = &desc->heads[index];
    return desc->is_transposed ? (struct extent){head->height, head->channels, head->width}
                               : (struct extent){head->height, head->width, head->channels};
}

/* Whether every anchor of a level has `count` values in the field. */
static bool holds(const struct evfw_box_decode_desc *desc, const struct evfw_box_level *level,
                  const struct evfw_box_field *field, uint32_t count) {
    if (!count)
        return true;
    if (field->head >= desc->head_count || !field->step)
        return false;
    const struct extent own = extent_of(desc, field->head);
    const struct extent grid = extent_of(desc, level->scores.head);
    const uint64_t last = field->first + (uint64_t)field->anchor_step * (level->anchors - 1) +
                          (uint64_t)field->step * (count - 1);
    return own.rows == grid.rows && own.pixels == grid.pixels && last < own.channels;
}

static evfw_refusal check_level(const struct evfw_box_decode_desc *desc,
                                const struct evfw_box_level *level) {
    static const uint8_t extra_values[EXTRAS] = {0, 3 * BOX_KEYPOINTS, 3 * BOX_KEYPOINTS,
                                                 BOX_MASK_CHANNELS, 3 * BOX_KEYPOINTS};
    const uint32_t offsets = desc->coding == CODING_PEAKS ? 2 : 0;
    const uint32_t box_values = desc->coding == CODING_BINS ? 4 * BOX_BINS : 4 - offsets;
    if (!evfw_within(level->anchors, 1, BOX_MAX_CELL_ANCHORS))
        return "levels.anchors: must be 1..16";
    if (!holds(desc, level, &level->scores, desc->score_count) ||
        !holds(desc, level, &level->boxes, box_values) ||
        !holds(desc, level, &level->objectness, desc->has_objectness != 0) ||
        !holds(desc, level, &level->offset, offsets) ||
        !holds(desc, level, &level->label, desc->label_count != 0) ||
        !holds(desc, level, &level->extra, extra_values[desc->extra_kind]))
        return "levels: each field must lie in a head, and all on one grid";
    return NULL;
}

/* `levels` gets one more entry, whose firsts are the totals. */
static evfw_refusal lay_out_levels(const struct evfw_box_decode_desc *desc, struct level *levels) {
    levels[0] = (struct level){0};
    for (uint32_t i = 0; i < desc->level_count; i++) {
        const evfw_refusal refusal = check_level(desc, &desc->levels[i]);
        if (refusal)
            return refusal;
        const struct extent grid = extent_of(desc, desc->levels[i].scores.head);
        const uint64_t cells = (uint64_t)grid.rows * grid.pixels;
        const uint64_t anchors = levels[i].first_anchor + cells * desc->levels[i].anchors;
        if (cells > BOX_MAX_ANCHORS || anchors > BOX_MAX_ANCHORS)
            return "levels: more than 8388608 anchors";
        if (anchors * candidates_per_anchor(desc) > BOX_MAX_ANCHORS ||
            anchors * class_span(desc) > UINT32_MAX) /* a candidate holds both */
            return "levels: too many anchors for so many classes";
        levels[i].rows = grid.rows;
        levels[i].columns = grid.pixels;
        levels[i + 1] = (struct level){.first_cell = levels[i].first_cell + (uint32_t)cells,
                                       .first_anchor = (uint32_t)anchors};
    }
    return NULL;
}

static uint64_t extra_bytes(const struct evfw_box_decode_desc *desc) {
    if (desc->extra_kind == EXTRA_MASKS)
        return BOX_MASK_SIDE * BOX_MASK_SIDE;
    if (desc->extra_kind != EXTRA_NONE)
        return 3 * BOX_KEYPOINTS * sizeof(float);
    return desc->coding == CODING_PROPOSALS ? sizeof(int32_t) : 0;
}

/* Not inlined, so that its large frame is gone before the stages run. */
__attribute__((noinline)) static evfw_refusal
open_job(const struct evfw_port *port, const void *descriptor, struct box_job **opened) {
    enum { BOXES, SCORES, CLASSES, COUNT, EXTRA, WORKSPACE, HEADS, WORD = sizeof(int32_t) };
    struct evfw_box_decode_desc desc;
    struct level levels[BOX_MAX_LEVELS + 1];
    memcpy(&desc, descriptor, sizeof desc);
    evfw_refusal refusal = check_parameters(&desc);
    if (refusal || (refusal = lay_out_levels(&desc, levels)))
        return refusal;

    const struct level *totals = &levels[desc.level_count];
    const uint64_t slots = desc.capacity;
    const size_t room = totals->first_anchor * candidates_per_anchor(&desc);
    const size_t kept_at = BOX_CONTEXT_BYTES + room * sizeof(candidate);
    const size_t latest_at = kept_at + desc.capacity * BOX_KEPT_BYTES;
    const size_t marks_at = latest_at + class_span(&desc) * BOX_CLASS_BYTES;
    struct evfw_binding ports[HEADS + BOX_MAX_HEADS] = {
        [BOXES] = {desc.boxes, slots * 4 * WORD, WORD, true, NULL},
        [SCORES] = {desc.scores, slots * WORD, WORD, true, NULL},
        [CLASSES] = {desc.classes, slots * WORD, WORD, true, NULL},
        [COUNT] = {desc.count, WORD, WORD, true, NULL},
        [EXTRA] = {desc.extra, slots * extra_bytes(&desc),
                   desc.extra_kind == EXTRA_MASKS ? 1 : WORD, true, NULL},
        [WORKSPACE] = {desc.workspace, marks_at + totals->first_cell, 16, true, NULL},
    };
    for (uint32_t i = 0; i < desc.head_count; i++) {
        struct head head;
        if ((refusal = head_open(&head, &desc.heads[i])))
            return refusal;
        ports[HEADS + i] = tensor_binding(&head.tensor, &desc.heads[i].tensor, false);
    }
    if ((refusal = evfw_bind(port, ports, HEADS + desc.head_count)))
        return refusal;

    uint8_t *workspace = ports[WORKSPACE].memory;
    struct box_job *job = *opened = (struct box_job *)workspace;
    job->desc = desc;
    job->port = port;
    job->anchor_count = totals->first_anchor;
    for (uint32_t i = 0; i < desc.head_count; i++) { /* again: the stack has no room for them all */
        head_open(&job->heads[i], &desc.heads[i]);
        job->heads[i].tensor.memory = ports[HEADS + i].memory;
    }
    memcpy(job->levels, levels, desc.level_count * sizeof *levels);
    job->candidates = (candidate *)(workspace + BOX_CONTEXT_BYTES);
    job->kept = (struct kept *)(workspace + kept_at);
    job->latest = (uint32_t *)(workspace + latest_at);
    job->checked = (float *)(job->latest + class_span(&desc));
    job->marks = workspace + marks_at;
    job->boxes = ports[BOXES].memory;
    job->scores = ports[SCORES].memory;
    job->classes = ports[CLASSES].memory;
    job->count_port = ports[COUNT].memory;
    job->extra = ports[EXTRA].memory;
    return NULL;
}

/* Not inlined either. */
__attribute__((noinline)) static evfw_refusal reject(void *descriptor, struct rejection rejection) {
    char reason[sizeof (struct evfw_header){0}.error] = "inputs[";
    char *end = reason + sizeof "inputs[" - 1;
    if (rejection.head >= 10)
        *end++ = (char)('0' + rejection.head / 10);
    *end++ = (char)('0' + rejection.head % 10);
    memcpy(end, "]: ", 3);
    for (end += 3; *rejection.rule && end < reason + sizeof reason - 1;)
        *end++ = *rejection.rule++;
    return evfw_reject(descriptor, reason, rejection.value);
}

static struct rejection check_best(const struct box_job *job, struct ranking *ranking) {
    const size_t count = evfw_min(ranking->count, CHECKED_CANDIDATES);
    if (!count)
        return ACCEPTED;
    struct rejection rejection =
        check_probabilities(job, candidate_anchor(&job->desc, *ranked(ranking, 0)));
    if (!rejection.rule && job->desc.label_count)
        rejection = check_labels(job, job->candidates, ranking->count);
    return rejection.rule ? rejection : check_boxes(job, ranked(ranking, count - 1), count);
}

static evfw_refusal run(const struct evfw_port *port, void *descriptor) {
    struct box_job *job = NULL;
    const evfw_refusal refusal = open_job(port, descriptor, &job);
    if (refusal)
        return refusal;
    struct rejection rejection = settle_activation(job);
    if (rejection.rule)
        return reject(descriptor, rejection);
    struct ranking ranking = find_candidates(job);
    if ((rejection = check_best(job, &ranking)).rule)
        return reject(descriptor, rejection);
    select_boxes(job, &ranking);
    if (job->desc.extra_kind == EXTRA_MASKS)
        port->parallel_for(draw_masks[port->isa], job, port->workers, job->desc.extra.size);
    return NULL;
}

const struct evfw_operation evfw_box_decode = {
    .abi_version = 3, .descriptor_size = sizeof(struct evfw_box_decode_desc), .run = run};
