#include <string.h>

#include "common/arena.h"
#include "job.h"

enum {
    BLOCK_OUTPUTS = 2048, /* whose keys and indices stay in the first cache */
    LINE_ELEMENTS = 64,   /* that fill at least a cache line */
};

struct walk {
    const struct argmax_job *job;
    struct extent block;
    uint32_t split_axis, split_unit, parts;
};

/* One worker's outputs, and its room for a block of them. */
struct share {
    uint32_t first[TENSOR_AXES], end[TENSOR_AXES];
    int32_t *keys, *indices;
};

/* The blocks of an MlaCBlocked tile are evenly spaced, so one stretch takes them all. */
static void span_channel_blocks(const struct tensor *input, uint32_t *at, struct stretch *stretch) {
    stretch->count = evfw_min(input->tile[AXIS_C - AXIS_D], input->shape[AXIS_C] - at[AXIS_C]);
    if (stretch->count <= MLA_LANES)
        return;
    struct patch next;
    at[AXIS_C] += MLA_LANES;
    tensor_patch(input, at, &next);
    at[AXIS_C] -= MLA_LANES;
    stretch->step = (size_t)(next.grid.memory - stretch->grid.memory);
}

/* Aims `stretch` at `at`, and as far along the reduced axis as the elements are evenly spaced. */
static void aim(const struct argmax_job *job, uint32_t *at, const struct patch *patch,
                struct stretch *stretch) {
    stretch->grid = patch->grid;
    stretch->first = at[job->axis];
    switch (job->axis) {
    case AXIS_H:
        stretch->count = patch->left.rows;
        stretch->step = patch->grid.row_step;
        break;
    case AXIS_W:
        stretch->count = patch->left.pixels;
        stretch->step = patch->grid.pixel_step;
        break;
    case AXIS_C:
        stretch->count = patch->left.channels;
        stretch->step = MLA_LANES * patch->grid.channel_step;
        if (job->input.storage == TENSOR_BLOCKED)
            span_channel_blocks(&job->input, at, stretch);
        break;
    default:
        stretch->count = 1;
        stretch->step = 0;
    }
}

static void write_block(const struct tensor *output, const uint32_t *at, struct extent n,
                        const int32_t *indices) {
    struct patch patch;
    tensor_patch(output, at, &patch);
    struct grid to = patch.grid;
    if (n.channels == 1) { /* so that the inner loop is a long one */
        to = (struct grid){to.memory, 0, to.row_step, to.pixel_step, 0};
        n = (struct extent){1, n.rows, n.pixels};
    }
    for (size_t row = 0; row < n.rows; row++)
        for (size_t pixel = 0; pixel < n.pixels; pixel++, indices += n.channels)
            if (to.channel_step == sizeof *indices)
                memcpy(grid_at(&to, row, pixel, 0), indices, n.channels * sizeof *indices);
            else
                for (size_t channel = 0; channel < n.channels; channel++)
                    memcpy(grid_at(&to, row, pixel, channel), indices + channel, sizeof *indices);
}

static uint32_t least(uint32_t a, uint32_t b, uint32_t c) {
    return evfw_min(evfw_min(a, b), c);
}

/* Finishes the block of outputs that starts at `at`, and returns its extent. Tiles cut each axis at
 * fixed places, so the block lies in one patch at every position of the reduced axis. */
static struct extent reduce_block(const struct walk *walk, const struct share *share,
                                  uint32_t *at) {
    const struct argmax_job *job = walk->job;
    struct patch patch;
    tensor_patch(&job->input, at, &patch);
    const struct extent n = {
        least(walk->block.rows, patch.left.rows, share->end[AXIS_H] - at[AXIS_H]),
        least(walk->block.pixels, patch.left.pixels, share->end[AXIS_W] - at[AXIS_W]),
        least(walk->block.channels, patch.left.channels, share->end[AXIS_C] - at[AXIS_C]),
    };
    for (size_t i = 0; i < n.rows * n.pixels * n.channels; i++) {
        share->keys[i] = NO_KEY;
        share->indices[i] = 0;
    }

    search_fn *search = job->axis == AXIS_C ? job->kernels->along : job->kernels->across;
    struct stretch stretch = {.outputs = n, .end = job->input.memory + job->input.size};
    for (;;) {
        aim(job, at, &patch, &stretch);
        search(&stretch, share->keys, share->indices);
        if ((at[job->axis] += stretch.count) == job->input.shape[job->axis])
            break;
        tensor_patch(&job->input, at, &patch);
    }
    at[job->axis] = 0;
    write_block(&job->indices, at, n, share->indices);
    return n;
}

static void reduce_slice(const struct walk *walk, const struct share *share, uint32_t *at) {
    const uint32_t *first = share->first, *end = share->end;
    struct extent n = {0};
    for (at[AXIS_H] = first[AXIS_H]; at[AXIS_H] < end[AXIS_H]; at[AXIS_H] += n.rows)
        for (at[AXIS_W] = first[AXIS_W]; at[AXIS_W] < end[AXIS_W]; at[AXIS_W] += n.pixels)
            for (at[AXIS_C] = first[AXIS_C]; at[AXIS_C] < end[AXIS_C]; at[AXIS_C] += n.channels)
                n = reduce_block(walk, share, at);
}

static bool next_slice(const struct share *share, uint32_t *at) {
    for (int axis = AXIS_D; axis >= 0; axis--) {
        if (++at[axis] < share->end[axis])
            return true;
        at[axis] = share->first[axis];
    }
    return false;
}

static void reduce_part(const void *argument, uint32_t part, void *scratch) {
    const struct walk *walk = argument;
    const uint32_t *shape = walk->job->indices.shape, axis = walk->split_axis;
    const uint32_t units = shape[axis] / walk->split_unit;
    struct share share = {0};
    uint32_t at[TENSOR_AXES] = {0};
    memcpy(share.end, shape, sizeof share.end);
    at[axis] = share.first[axis] = evfw_split(units, part, walk->parts) * walk->split_unit;
    if (part + 1 < walk->parts)
        share.end[axis] = evfw_split(units, part + 1, walk->parts) * walk->split_unit;

    struct arena arena = arena_open(scratch);
    share.keys = arena_take(&arena, BLOCK_OUTPUTS * sizeof *share.keys);
    share.indices = arena_take(&arena, BLOCK_OUTPUTS * sizeof *share.indices);
    do
        reduce_slice(walk, &share, at);
    while (next_slice(&share, at));
    arena_close(&arena);
}

static struct extent block_extent(const struct argmax_job *job) {
    const uint32_t *shape = job->indices.shape;
    const uint32_t *tile = job->input.storage == TENSOR_LINEAR ? shape + AXIS_D : job->input.tile;
    const uint32_t widest = job->input.storage == TENSOR_BLOCKED ? MLA_LANES : BLOCK_OUTPUTS;
    const uint32_t channels = least(shape[AXIS_C], tile[AXIS_C - AXIS_D], widest);
    const uint32_t pixels = least(shape[AXIS_W], tile[AXIS_W - AXIS_D], BLOCK_OUTPUTS / channels);
    return (struct extent){BLOCK_OUTPUTS / channels / pixels, pixels, channels};
}

void argmax_walk(const struct evfw_port *port, const struct argmax_job *job) {
    struct walk walk = {.job = job, .block = block_extent(job)};

    /* The outermost axis that divides about evenly, or else the one that divides best. */
    uint32_t most_units = 0;
    for (uint32_t axis = 0; axis < TENSOR_AXES && most_units < 8 * port->workers; axis++) {
        const uint32_t unit = axis < AXIS_C ? 1 : LINE_ELEMENTS;
        if (job->indices.shape[axis] / unit > most_units) {
            most_units = job->indices.shape[axis] / unit;
            walk.split_axis = axis;
            walk.split_unit = unit;
        }
    }
    walk.parts = evfw_min(port->workers, most_units);
    port->parallel_for(reduce_part, &walk, walk.parts,
                       (uint64_t)job->input.size + job->indices.size);
}
