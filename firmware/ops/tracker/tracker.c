/* Tracker: validation, and the division of work. */
#include "tracker.h"
#include "common/floats.h"

/* A task's worst case is about this many samples, or one point. Short tasks even out the workers,
 * and bound the fuzzer's time, since it runs only a few tasks of each job. */
enum { SAMPLES_PER_TASK = 1 << 19, USUAL_ITERATIONS = 4 };

struct job {
    struct search search;
    const volatile uint32_t *seeds; /* the host may be writing to these, so each is read once */
    const volatile int32_t *counts, *prior_status;
    struct point *points;
    int32_t *status;
    float *errors;            /* or NULL */
    uint32_t capacity, parts; /* for each image */
    bool has_float_seeds;
};

static struct point read_seed(const struct job *job, size_t slot) {
    const uint32_t bits[] = {job->seeds[2 * slot], job->seeds[2 * slot + 1]};
    struct point seed = {(int32_t)bits[0], (int32_t)bits[1]};
    if (job->has_float_seeds)
        memcpy(&seed, bits, sizeof seed);
    return seed;
}

static void track_part(const void *argument, uint32_t index, void *scratch) {
    const struct job *job = argument;
    const uint32_t image = index / job->parts, part = index % job->parts;
    const int32_t count = job->counts[image], end = evfw_split(job->capacity, part + 1, job->parts);
    struct arena arena = arena_open(scratch);
    struct search_scratch *own = arena_take(&arena, sizeof *own);
    for (int32_t number = evfw_split(job->capacity, part, job->parts); number < end; number++) {
        const size_t slot = (size_t)image * job->capacity + number;
        struct point point = {0};
        float error = 0;
        bool is_tracked = false;
        if (number < count) {
            error = INFINITY;
            point = read_seed(job, slot);
            if (!job->prior_status || job->prior_status[slot])
                is_tracked = follow_point(&job->search, image, &point, &error, own);
        }
        job->points[slot] = point;
        job->status[slot] = is_tracked;
        if (job->errors)
            job->errors[slot] = error;
    }
    arena_close(&arena);
}

static void track(const struct evfw_port *port, struct job *job) {
    const struct search *search = &job->search;
    const uint32_t side = 2 * search->window_half + 1, images = search->pyramid.images;
    const uint32_t samples = side * side * (search->pyramid.top + 1);
    const uint32_t points_per_task = SAMPLES_PER_TASK / (samples * search->max_iterations) + 1;
    job->parts = (job->capacity + points_per_task - 1) / points_per_task;
    const uint64_t traffic = (uint64_t)images * job->capacity * samples * USUAL_ITERATIONS;
    port->parallel_for(track_part, job, images * job->parts, traffic);
}

static evfw_refusal check(const struct evfw_tracker_desc *desc) {
    if (!desc->images)
        return "images: must be positive";
    if (desc->width < TRACKER_MIN_SIDE || desc->width > TRACKER_MAX_SIDE)
        return "width: must be 7..4096";
    if (desc->height < TRACKER_MIN_SIDE || desc->height > TRACKER_MAX_SIDE)
        return "height: must be 7..4096";
    if (!desc->capacity || desc->capacity > TRACKER_MAX_CAPACITY)
        return "capacity: must be 1..65536";
    if (!desc->window_half || desc->window_half > TRACKER_MAX_WINDOW_HALF)
        return "window_half: must be 1..15";
    if (!desc->max_iterations || desc->max_iterations > TRACKER_MAX_ITERATIONS)
        return "max_iterations: must be 1..1000";
    if (desc->pyramid_levels > TRACKER_MAX_PYRAMID_LEVELS)
        return "pyramid_levels: must be 0..4";
    if (desc->has_float_seeds > 1)
        return "has_float_seeds: must be 0 or 1";
    if (desc->has_prior_status > 1)
        return "has_prior_status: must be 0 or 1";
    if (!(desc->error_threshold >= 0 && desc->error_threshold <= TRACKER_MAX_ERROR))
        return "error_threshold: must be 0..255";
    if (!(desc->min_eig_threshold >= 0 && desc->min_eig_threshold <= 1))
        return "min_eig_threshold: must be 0..1";
    if (desc->has_errors > 1)
        return "has_errors: must be 0 or 1";
    if (desc->requires_convergence > 1)
        return "requires_convergence: must be 0 or 1";
    return NULL;
}

static struct search search_of(const struct evfw_tracker_desc *desc,
                               const struct tracker_kernels *kernels, struct pyramid pyramid) {
    const int32_t side = 2 * desc->window_half + 1, full_slope = 4 * 255; /* as a gradient */
    return (struct search){
        .kernels = kernels,
        .pyramid = pyramid,
        .window_half = desc->window_half,
        .max_iterations = desc->max_iterations,
        .least_texture = desc->min_eig_threshold * (float)(side * side * full_slope * full_slope),
        .error_threshold = desc->error_threshold,
        .measures_error = desc->has_errors || desc->error_threshold < TRACKER_MAX_ERROR,
        .requires_convergence = desc->requires_convergence,
    };
}

static evfw_refusal run(const struct evfw_port *port, void *descriptor) {
    struct evfw_tracker_desc desc;
    memcpy(&desc, descriptor, sizeof desc);
    evfw_refusal refusal = check(&desc);
    if (refusal)
        return refusal;

    struct pyramid pyramid = {.levels = {{.width = desc.width, .height = desc.height}},
                              .top = desc.pyramid_levels,
                              .images = desc.images};
    const uint64_t images = desc.images, word = sizeof(int32_t);
    const uint64_t pixels = images * level_pixels(pyramid.levels), slots = images * desc.capacity;
    enum { SEEDS = FRAMES, COUNT, PRIOR_STATUS, POINTS, STATUS, ERRORS, WORKSPACE, PORTS };
    struct evfw_binding ports[PORTS] = {
        [PREVIOUS] = {desc.previous, pixels, 1, false, NULL},
        [CURRENT] = {desc.current, pixels, 1, false, NULL},
        [SEEDS] = {desc.seeds, slots * 2 * word, word, false, NULL},
        [COUNT] = {desc.count, images * word, word, false, NULL},
        [PRIOR_STATUS] = {desc.prior_status, desc.has_prior_status * slots * word, word, false,
                          NULL},
        [POINTS] = {desc.points, slots * 2 * word, word, true, NULL},
        [STATUS] = {desc.status, slots * word, word, true, NULL},
        [ERRORS] = {desc.errors, desc.has_errors * slots * word, word, true, NULL},
        [WORKSPACE] = {desc.workspace, pyramid_plan(&pyramid), 1, true, NULL},
    };
    refusal = evfw_bind(port, ports, PORTS);
    if (refusal)
        return refusal;

    for (size_t frame = 0; frame < FRAMES; frame++)
        pyramid.levels[0].frames[frame] = ports[frame].memory;
    pyramid_build(&pyramid, ports[WORKSPACE].memory, port, tracker_kernels[port->isa]);
    struct job job = {
        .search = search_of(&desc, tracker_kernels[port->isa], pyramid),
        .seeds = (const uint32_t *)ports[SEEDS].memory,
        .counts = (const int32_t *)ports[COUNT].memory,
        .prior_status = (const int32_t *)ports[PRIOR_STATUS].memory,
        .points = (struct point *)ports[POINTS].memory,
        .status = (int32_t *)ports[STATUS].memory,
        .errors = (float *)ports[ERRORS].memory,
        .capacity = desc.capacity,
        .has_float_seeds = desc.has_float_seeds,
    };
    track(port, &job);
    return NULL;
}

const struct evfw_operation evfw_tracker = {
    .abi_version = 2, .descriptor_size = sizeof(struct evfw_tracker_desc), .run = run};
