/* From images to outputs, and the division of that work. */
#include <string.h>

#include "job.h"
#include "selection.h"
#include "spacing.h"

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
static uint32_t settle(const struct features_job *job, size_t image, corner *winners,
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
        count = settle(job, image, winners, count, arena);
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
        settle(job, division->image, winners, selection_close(&selection), arena);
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

void find_features(const struct evfw_port *port, const struct features_job *job) {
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
