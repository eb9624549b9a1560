#include <string.h>

#include "common/arena.h"
#include "job.h"

enum {
    LINE_ELEMENTS = CACHE_LINE, /* that fill at least a cache line */
    CACHED_BYTES = 4 << 20, /* a smaller job is usually in a cache, where prefetching only costs */
    MOST_SWEPT_ROW = 4096,
};

struct walk {
    const struct transform_job *job;
    struct extent block;
    uint32_t split_axis, split_unit, parts;
};

static uint32_t least(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
    return evfw_min(evfw_min(a, b), evfw_min(c, d));
}

/* A worker's share of the tensors, and its place there. */
struct share {
    uint32_t first[TENSOR_AXES], end[TENSOR_AXES], at[TENSOR_AXES];
};

static void find_block(const struct walk *walk, const struct share *share, struct block *block) {
    const uint32_t *at = share->at, *end = share->end;
    tensor_patch(&walk->job->input, at, &block->from);
    tensor_patch(&walk->job->output, at, &block->to);
    const struct extent *most = &walk->block, *from = &block->from.left, *to = &block->to.left;
    block->extent = (struct extent){
        least(most->rows, from->rows, to->rows, end[AXIS_H] - at[AXIS_H]),
        least(most->pixels, from->pixels, to->pixels, end[AXIS_W] - at[AXIS_W]),
        least(most->channels, from->channels, to->channels, end[AXIS_C] - at[AXIS_C]),
    };
}

static bool step_over(struct share *share, const struct extent *extent) {
    for (int axis = AXIS_C; axis >= 0; axis--) {
        share->at[axis] += axis == AXIS_C   ? extent->channels
                           : axis == AXIS_W ? extent->pixels
                           : axis == AXIS_H ? extent->rows
                                            : 1;
        if (share->at[axis] < share->end[axis])
            return true;
        share->at[axis] = share->first[axis];
    }
    return false;
}

/* A block of some of a linear tensor's channels shares its cache lines with the other channels'
 * blocks, so they are asked for once. A long row needs no help, and its burst would stall. */
static struct sweep sweep_of(const struct tensor *tensor, const struct grid *grid, size_t pixels,
                             bool has_first_channel) {
    uint64_t bytes = (uint64_t)pixels * grid->pixel_step;
    bool helps = bytes <= MOST_SWEPT_ROW && (has_first_channel || tensor->storage != TENSOR_LINEAR);
    return (struct sweep){(uintptr_t)grid->memory, helps ? (size_t)bytes : 0, grid->row_step};
}

static uint64_t traffic(const struct transform_job *job) {
    return (uint64_t)job->input.size + job->output.size;
}

static void walk_share(const struct walk *walk, struct share *share, struct staging staging) {
    const struct transform_job *job = walk->job;
    struct block blocks[2], *block = &blocks[0], *next = &blocks[1];
    find_block(walk, share, block);
    while (step_over(share, &block->extent)) {
        find_block(walk, share, next);
        const bool first = !share->at[AXIS_C];
        struct sweeps sweeps = {0};
        if (traffic(job) > CACHED_BYTES) {
            sweeps.input = sweep_of(&job->input, &next->from.grid, next->extent.pixels, first);
            sweeps.output = sweep_of(&job->output, &next->to.grid, next->extent.pixels, first);
        }
        transform_block(job, block, &sweeps, staging);
        struct block *done = block;
        block = next;
        next = done;
    }
    transform_block(job, block, &(struct sweeps){0}, staging);
}

static void walk_part(const void *argument, uint32_t part, void *scratch) {
    const struct walk *walk = argument;
    const uint32_t *shape = walk->job->input.shape, axis = walk->split_axis;
    struct share share = {0};
    memcpy(share.end, shape, sizeof share.end);
    uint32_t units = shape[axis] / walk->split_unit;
    share.at[axis] = share.first[axis] = evfw_split(units, part, walk->parts) * walk->split_unit;
    if (part + 1 < walk->parts)
        share.end[axis] = evfw_split(units, part + 1, walk->parts) * walk->split_unit;

    struct arena arena = arena_open(scratch);
    const size_t room = BLOCK_ELEMENTS * sizeof(float) + STAGING_OVERRUN;
    struct staging staging;
    staging.input = arena_take(&arena, room);
    staging.output = arena_take(&arena, room);
    walk_share(walk, &share, staging);
    arena_close(&arena);
}

static bool channels_apart(const struct tensor *tensor) {
    return tensor->storage == TENSOR_LINEAR && tensor->strides[AXIS_C] != tensor->itemsize;
}

static struct extent block_extent(const struct transform_job *job, const uint32_t *tile) {
    uint32_t channels = tile[AXIS_C - AXIS_D], pixels = tile[AXIS_W - AXIS_D];
    const bool apart = channels_apart(&job->input) || channels_apart(&job->output);
    const bool linear = job->input.storage == TENSOR_LINEAR && job->output.storage == TENSOR_LINEAR;
    if (linear && !apart && channels > BLOCK_ELEMENTS)
        return (struct extent){1, 1, channels}; /* nothing is staged, so it may be larger */
    /* A transposition takes whole cache lines from both sides only if its blocks are square. */
    channels = evfw_min(channels, apart && pixels > 1 ? LINE_ELEMENTS : BLOCK_ELEMENTS);
    uint32_t in_patch =
        job->input.storage == TENSOR_BLOCKED ? evfw_min(channels, MLA_LANES) : channels;
    pixels = evfw_min(pixels, BLOCK_ELEMENTS / in_patch);
    return (struct extent){BLOCK_ELEMENTS / in_patch / pixels, pixels, channels};
}

void transform_walk(const struct evfw_port *port, const struct transform_job *job) {
    const struct tensor *tiled = job->input.storage != TENSOR_LINEAR ? &job->input : &job->output;
    const bool linear = tiled->storage == TENSOR_LINEAR;
    const uint32_t *shape = tiled->shape, *tile = linear ? shape + AXIS_D : tiled->tile;
    struct walk walk = {.job = job, .block = block_extent(job, tile)};

    /* The outermost axis that divides about evenly, or else the one that divides best. */
    uint32_t most_units = 0;
    for (uint32_t axis = 0; axis < TENSOR_AXES && most_units < 8 * port->workers; axis++) {
        uint32_t unit = axis < AXIS_C ? 1 : linear ? LINE_ELEMENTS : tile[AXIS_C - AXIS_D];
        if (shape[axis] / unit > most_units) {
            most_units = shape[axis] / unit;
            walk.split_axis = axis;
            walk.split_unit = unit;
        }
    }
    walk.parts = evfw_min(port->workers, most_units);
    port->parallel_for(walk_part, &walk, walk.parts, traffic(job));
}
