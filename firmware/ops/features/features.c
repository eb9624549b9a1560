/* Fast and FastBrief: validation, and the division of work from images to outputs. */
#include "corners.h"

/* Where one kind of int32 result goes, in either encoding. Steps are in elements. */
struct feature_field {
    int32_t *first;
    size_t image_step, slot_step;
};

/* A descriptor that has been validated and bound. */
struct features_job {
    struct evfw_features_desc desc;
    detect_band_fn *detect_band;
    uint32_t border;
    const uint8_t *images;
    struct feature_field points, scores, count;
    uint8_t *descriptors; /* NULL for Fast */
    struct brief_pattern pattern;
    corner *workspace;
};

static size_t pixels_of(const struct features_job *job) {
    return (size_t)job->desc.width * job->desc.height;
}

static corner *take_corners(const struct features_job *job, struct arena *arena) {
    return arena_take(arena, 2 * job->desc.capacity * sizeof(corner));
}

/* The winners in one of `bands` equal bands of rows. */
static uint32_t search_band(const struct features_job *job, size_t image, uint32_t part,
                            uint32_t bands, corner *winners, struct arena arena) {
    const struct evfw_features_desc *desc = &job->desc;
    const uint32_t rows = desc->height - 2 * job->border;
    const struct band band = {
        .image = job->images + image * pixels_of(job),
        .width = desc->width,
        .height = desc->height,
        .top = job->border + evfw_split(rows, part, bands),
        .end = job->border + evfw_split(rows, part + 1, bands),
        .border = job->border,
        .threshold = (uint8_t)desc->threshold,
    };
    struct selection selection = selection_open(desc, winners, &arena);
    job->detect_band(&band, &selection, arena);
    return selection_close(&selection);
}

static int32_t *slot_of(const struct feature_field *field, size_t image, size_t slot) {
    return field->first + image * field->image_step + slot * field->slot_step;
}

/* Puts an image's winners in their final order, writes their count, and returns it. */
static uint32_t finish_image(const struct features_job *job, size_t image, corner *winners,
                             uint32_t count, struct arena arena) {
    if (job->desc.grid_columns)
        count = sort_and_space(&job->desc, winners, count, arena);
    *slot_of(&job->count, image, 0) = (int32_t)count;
    return count;
}

static void write_slots(const struct features_job *job, size_t image, const corner *winners,
                        uint32_t first, uint32_t end) {
    for (size_t slot = first; slot < end; slot++) {
        const uint32_t x = corner_x(winners[slot]), y = corner_y(winners[slot]);
        int32_t *point = slot_of(&job->points, image, slot);
        point[0] = (int32_t)x, point[1] = (int32_t)y;
        *slot_of(&job->scores, image, slot) = (int32_t)corner_score(winners[slot]);
        if (job->descriptors)
            brief_describe(&job->pattern,
                           job->images + image * pixels_of(job) + y * job->desc.width + x,
                           job->descriptors + (image * job->desc.capacity + slot) * BRIEF_BYTES);
    }
}

static void clear_slots(const struct features_job *job, size_t image, uint32_t first) {
    const size_t slots = job->desc.capacity - first;
    /* A packed point's step covers its score. */
    memset(slot_of(&job->points, image, first), 0, slots * job->points.slot_step * sizeof(int32_t));
    if (job->desc.encoding == FEATURES_SEPARATE)
        memset(slot_of(&job->scores, image, first), 0, slots * sizeof(int32_t));
    if (job->descriptors)
        memset(job->descriptors + (image * job->desc.capacity + first) * BRIEF_BYTES, 0,
               slots * BRIEF_BYTES);
}

/* One division of the work. The rest is for an image that the workers share. */
struct division {
    const struct features_job *job;
    uint32_t parts;
    size_t image;
    uint32_t *counts; /* of the corners in each part of the workspace */
};

static void find_in_whole_images(const void *argument, uint32_t part, void *scratch) {
    const struct division *division = argument;
    const struct features_job *job = division->job;
    struct arena arena = arena_open(scratch);
    corner *winners = take_corners(job, &arena);
    const uint32_t end = evfw_split(job->desc.images, part + 1, division->parts);
    for (size_t image = evfw_split(job->desc.images, part, division->parts); image < end; image++) {
        uint32_t count = search_band(job, image, 0, 1, winners, arena);
        count = finish_image(job, image, winners, count, arena);
        write_slots(job, image, winners, 0, count);
        clear_slots(job, image, count);
    }
    arena_close(&arena);
}

static corner *workspace_of(const struct features_job *job, uint32_t part) {
    return job->workspace + part * job->desc.capacity;
}

static void search_own_band(const void *argument, uint32_t part, void *scratch) {
    const struct division *division = argument;
    const struct features_job *job = division->job;
    struct arena arena = arena_open(scratch);
    corner *winners = take_corners(job, &arena);
    const uint32_t count = search_band(job, division->image, part, division->parts, winners, arena);
    memcpy(workspace_of(job, part), winners, count * sizeof *winners);
    division->counts[part] = count;
    arena_close(&arena);
}

/* An image's winners are among those of its bands. They replace the first band's. */
static void merge_bands(const void *argument, uint32_t part, void *scratch) {
    const struct division *division = argument;
    const struct features_job *job = division->job;
    struct arena arena = arena_open(scratch);
    corner *winners = take_corners(job, &arena);
    struct arena while_selecting = arena;
    struct selection selection = selection_open(&job->desc, winners, &while_selecting);
    for (uint32_t band = 0; band < division->parts; band++)
        selection_offer(&selection, workspace_of(job, band), division->counts[band]);
    const uint32_t count =
        finish_image(job, division->image, winners, selection_close(&selection), arena);
    memcpy(workspace_of(job, part), winners, count * sizeof *winners);
    division->counts[part] = count;
    arena_close(&arena);
}

static void write_own_slots(const void *argument, uint32_t part, void *scratch) {
    (void)scratch;
    const struct division *division = argument;
    const struct features_job *job = division->job;
    const uint32_t count = division->counts[0];
    write_slots(job, division->image, workspace_of(job, 0),
                evfw_split(count, part, division->parts),
                evfw_split(count, part + 1, division->parts));
    if (part == 0)
        clear_slots(job, division->image, count);
}

static void find_features(const struct evfw_port *port, const struct features_job *job) {
    enum { LEAST_SHARED_PIXELS = 4096, BATCH_PIXELS = 256 * 1024 };
    const struct evfw_features_desc *desc = &job->desc;
    const size_t pixels = pixels_of(job);
    uint32_t counts[EVFW_MAX_WORKERS];
    struct division division = {job, port->workers, 0, counts};

    /* Sharing an image costs a merge, so it is for those that would leave workers idle. */
    if (desc->images % port->workers == 0 || desc->images >= 4 * port->workers ||
        pixels < (desc->images == 1 ? LEAST_SHARED_PIXELS : BATCH_PIXELS)) {
        division.parts = evfw_min(port->workers, desc->images);
        port->parallel_for(find_in_whole_images, &division, division.parts,
                           desc->image.size + desc->descriptors.size);
        return;
    }
    const uint64_t bytes_per_slot = 3 * sizeof(int32_t) + (job->descriptors ? 2 * BRIEF_BITS : 0);
    for (; division.image < desc->images; division.image++) {
        port->parallel_for(search_own_band, &division, division.parts, pixels);
        port->parallel_for(merge_bands, &division, 1, 0);
        port->parallel_for(write_own_slots, &division, division.parts, counts[0] * bytes_per_slot);
    }
}

static evfw_refusal check_parameters(const struct evfw_features_desc *desc, uint32_t border,
                                     uint32_t max_side) {
    if (!desc->images)
        return "images: must be positive";
    if (!evfw_within(desc->width, 2 * border + 1, max_side) ||
        !evfw_within(desc->height, 2 * border + 1, max_side))
        return "width, height: must be 7..4096, or 31..2048 with descriptors";
    if (!evfw_within(desc->capacity, 1, FEATURES_MAX_CAPACITY))
        return "capacity: must be 1..65536";
    if (desc->threshold > BEST_SCORE)
        return "threshold: must be 0..255";
    if (desc->encoding > FEATURES_PACKED)
        return "encoding: unknown";
    if (!desc->grid_columns && !desc->grid_rows)
        return desc->minimum_distance ? "minimum_distance: needs a grid" : NULL;
    if (!evfw_within(desc->grid_columns, 1, FEATURES_MAX_GRID_SIDE) ||
        !evfw_within(desc->grid_rows, 1, FEATURES_MAX_GRID_SIDE))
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
    struct features_job job = {
        .detect_band = detect_band[port->isa],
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
