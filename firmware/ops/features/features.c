/* Fast and FastBrief: validation. */
#include <string.h>

#include "job.h"

static bool within(uint32_t value, uint32_t least, uint32_t greatest) {
    return value >= least && value <= greatest;
}

static evfw_refusal check_parameters(const struct evfw_features_desc *desc, uint32_t border,
                                     uint32_t max_side) {
    if (!desc->images)
        return "images: must be positive";
    if (!within(desc->width, 2 * border + 1, max_side) ||
        !within(desc->height, 2 * border + 1, max_side))
        return "width, height: must be 7..4096, or 31..2048 with descriptors";
    if (!within(desc->capacity, 1, FEATURES_MAX_CAPACITY))
        return "capacity: must be 1..65536";
    if (desc->threshold > BEST_SCORE)
        return "threshold: must be 0..255";
    if (desc->encoding > FEATURES_PACKED)
        return "encoding: unknown";
    if (!desc->grid_columns && !desc->grid_rows)
        return desc->minimum_distance ? "minimum_distance: needs a grid" : NULL;
    if (!within(desc->grid_columns, 1, FEATURES_MAX_GRID_SIDE) ||
        !within(desc->grid_rows, 1, FEATURES_MAX_GRID_SIDE))
        return "grid_columns, grid_rows: must both be 1..4096, or both 0";
    return NULL;
}

static evfw_refusal bind_ports(const struct evfw_port *port, struct features_job *job,
                               bool describes) {
    enum { IMAGE, POINTS, SCORES, COUNT, FEATURES, DESCRIPTORS, WORKSPACE, PORTS };
    enum { WORD = sizeof(int32_t) };
    const struct evfw_features_desc *desc = &job->desc;
    const size_t slots = desc->capacity, record = 1 + 3 * slots;
    const uint64_t images = desc->images;
    const uint64_t packed = desc->encoding == FEATURES_PACKED ? images : 0;
    const uint64_t separate = images - packed, described = describes ? images : 0;
    struct evfw_binding ports[PORTS] = {
        [IMAGE] = {desc->image, images * desc->width * desc->height, 1, false, NULL},
        [POINTS] = {desc->points, separate * slots * 2 * WORD, WORD, true, NULL},
        [SCORES] = {desc->scores, separate * slots * WORD, WORD, true, NULL},
        [COUNT] = {desc->count, separate * WORD, WORD, true, NULL},
        [FEATURES] = {desc->features, packed * record * WORD, WORD, true, NULL},
        [DESCRIPTORS] = {desc->descriptors, described * slots * BRIEF_BYTES, 1, true, NULL},
        [WORKSPACE] = {desc->workspace, EVFW_MAX_WORKERS * slots * sizeof(corner), WORD, true,
                       NULL},
    };
    evfw_refusal refusal = evfw_bind(port, ports, PORTS);
    if (refusal)
        return refusal;

    job->images = ports[IMAGE].memory;
    job->descriptors = ports[DESCRIPTORS].memory;
    job->workspace = (corner *)ports[WORKSPACE].memory;
    if (packed) {
        int32_t *features = (int32_t *)ports[FEATURES].memory;
        job->count = (struct feature_field){features, record, 0};
        job->points = (struct feature_field){features + 1, record, 3};
        job->scores = (struct feature_field){features + 3, record, 3};
    } else {
        job->count = (struct feature_field){(int32_t *)ports[COUNT].memory, 1, 0};
        job->points = (struct feature_field){(int32_t *)ports[POINTS].memory, 2 * slots, 2};
        job->scores = (struct feature_field){(int32_t *)ports[SCORES].memory, slots, 1};
    }
    return NULL;
}

static evfw_refusal run(const struct evfw_port *port, const void *descriptor, bool describes) {
    static detect_band_fn *const tiers[EVFW_ISA_COUNT] = EVFW_BASE_TIER_TABLE(detect_band);
    struct features_job job = {
        .detect_band = tiers[port->isa],
        .border = describes ? FEATURES_BRIEF_BORDER : FEATURES_FAST_BORDER,
    };
    memcpy(&job.desc, descriptor, sizeof job.desc);
    evfw_refusal refusal = check_parameters(
        &job.desc, job.border, describes ? FEATURES_BRIEF_MAX_SIDE : FEATURES_FAST_MAX_SIDE);
    if (refusal || (refusal = bind_ports(port, &job, describes)))
        return refusal;
    if (describes)
        brief_plan(&job.pattern, job.desc.width);
    find_features(port, &job);
    return NULL;
}

static evfw_refusal run_fast(const struct evfw_port *port, void *descriptor) {
    return run(port, descriptor, false);
}

static evfw_refusal run_fast_brief(const struct evfw_port *port, void *descriptor) {
    return run(port, descriptor, true);
}

const struct evfw_operation evfw_fast = {
    .abi_version = 2, .descriptor_size = sizeof(struct evfw_features_desc), .run = run_fast};
const struct evfw_operation evfw_fast_brief = {
    .abi_version = 2, .descriptor_size = sizeof(struct evfw_features_desc), .run = run_fast_brief};
