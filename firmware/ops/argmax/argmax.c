/* Argmax: validation, and the division of the outputs among workers and into blocks. */
#include "common/arena.h"
#include "descriptor.h"
#include "kernels.h"

enum {
    BLOCK_OUTPUTS = 2048, /* whose keys and indices stay in the first cache */
    LINE_ELEMENTS = 64,   /* that fill at least a cache line */
};

struct argmax_job {
    struct tensor input, indices; /* of one shape, but `indices` has extent 1 along `axis` */
    uint32_t axis;
    search_fn *search;
    struct extent block;
    struct tensor_split split;
};

/* One worker's room for a block of outputs. */
struct best_so_far {
    int32_t *keys, *indices;
};

/* The blocks of an MlaCBlocked tile are evenly spaced, so one segment takes them all. */
static void span_channel_blocks(const struct tensor *input, uint32_t *at, struct segment *segment) {
    segment->count = evfw_min(input->tile[AXIS_C - AXIS_D], input->shape[AXIS_C] - at[AXIS_C]);
    if (segment->count <= MLA_LANES)
        return;
    struct patch next;
    at[AXIS_C] += MLA_LANES;
    tensor_patch(input, at, &next);
    at[AXIS_C] -= MLA_LANES;
    segment->step = (size_t)(next.grid.memory - segment->grid.memory);
}

/* Starts `segment` at `at`, and takes it as far along the reduced axis as the elements are evenly
 * spaced. */
static void find_segment(const struct argmax_job *job, uint32_t *at, const struct patch *patch,
                         struct segment *segment) {
    segment->grid = patch->grid;
    segment->first = at[job->axis];
    switch (job->axis) {
    case AXIS_H:
        segment->count = patch->left.rows;
        segment->step = patch->grid.row_step;
        break;
    case AXIS_W:
        segment->count = patch->left.pixels;
        segment->step = patch->grid.pixel_step;
        break;
    case AXIS_C:
        segment->count = patch->left.channels;
        segment->step = MLA_LANES * patch->grid.channel_step;
        if (job->input.storage == TENSOR_BLOCKED)
            span_channel_blocks(&job->input, at, segment);
        break;
    default:
        segment->count = 1;
        segment->step = 0;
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

/* Finishes the block of outputs that starts at `part->at`, and returns its extent. Tiles cut each
 * axis at fixed places, so the block lies in one patch at every position of the reduced axis. */
static struct extent reduce_block(const struct argmax_job *job, struct tensor_part *part,
                                  struct best_so_far best) {
    uint32_t *at = part->at;
    struct patch patch;
    tensor_patch(&job->input, at, &patch);
    const struct extent n = {
        least(job->block.rows, patch.left.rows, part->end[AXIS_H] - at[AXIS_H]),
        least(job->block.pixels, patch.left.pixels, part->end[AXIS_W] - at[AXIS_W]),
        least(job->block.channels, patch.left.channels, part->end[AXIS_C] - at[AXIS_C]),
    };
    for (size_t i = 0; i < n.rows * n.pixels * n.channels; i++) {
        best.keys[i] = NO_KEY;
        best.indices[i] = 0;
    }

    struct segment segment = {.outputs = n, .end = job->input.memory + job->input.size};
    for (;;) {
        find_segment(job, at, &patch, &segment);
        job->search(&segment, best.keys, best.indices);
        if ((at[job->axis] += segment.count) == job->input.shape[job->axis])
            break;
        tensor_patch(&job->input, at, &patch);
    }
    at[job->axis] = 0;
    write_block(&job->indices, at, n, best.indices);
    return n;
}

static void reduce_slice(const struct argmax_job *job, struct tensor_part *part,
                         struct best_so_far best) {
    uint32_t *at = part->at, *first = part->first, *end = part->end;
    struct extent n = {0};
    for (at[AXIS_H] = first[AXIS_H]; at[AXIS_H] < end[AXIS_H]; at[AXIS_H] += n.rows)
        for (at[AXIS_W] = first[AXIS_W]; at[AXIS_W] < end[AXIS_W]; at[AXIS_W] += n.pixels)
            for (at[AXIS_C] = first[AXIS_C]; at[AXIS_C] < end[AXIS_C]; at[AXIS_C] += n.channels)
                n = reduce_block(job, part, best);
}

static bool next_slice(struct tensor_part *part) {
    for (int axis = AXIS_D; axis >= 0; axis--) {
        if (++part->at[axis] < part->end[axis])
            return true;
        part->at[axis] = part->first[axis];
    }
    return false;
}

static void reduce_part(const void *argument, uint32_t index, void *scratch) {
    const struct argmax_job *job = argument;
    struct tensor_part part;
    tensor_part(&job->split, index, &part);
    struct arena arena = arena_open(scratch);
    struct best_so_far best;
    best.keys = arena_take(&arena, BLOCK_OUTPUTS * sizeof *best.keys);
    best.indices = arena_take(&arena, BLOCK_OUTPUTS * sizeof *best.indices);
    do
        reduce_slice(job, &part, best);
    while (next_slice(&part));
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

static evfw_refusal open_indices(struct tensor *indices, const struct evfw_argmax_desc *desc) {
    /* Addressing needs only the element's size. */
    struct evfw_tensor words = {.type = TENSOR_FLOAT32, .storage = TENSOR_LINEAR};
    uint32_t shape[TENSOR_AXES];
    memcpy(words.strides, desc->index_strides, sizeof words.strides);
    memcpy(shape, desc->shape, sizeof shape);
    shape[desc->axis] = 1;
    return tensor_open(indices, &words, shape);
}

static evfw_refusal open_job(struct argmax_job *job, const struct evfw_argmax_desc *desc) {
    if (desc->axis >= TENSOR_AXES)
        return "axis: not an axis of the shape";
    if (desc->input.type == TENSOR_FLOAT16)
        return "tensor.type: must be uint8, int8, bfloat16 or float32";
    evfw_refusal refusal;
    if ((refusal = tensor_open(&job->input, &desc->input, desc->shape)) ||
        (refusal = open_indices(&job->indices, desc)))
        return refusal;
    job->axis = desc->axis;
    const uint32_t extent = desc->shape[desc->axis];
    if (extent > INT32_MAX || (!extent && job->indices.size))
        return "shape: the reduced axis must have 1..INT32_MAX elements";
    return NULL;
}

static evfw_refusal run(const struct evfw_port *port, void *descriptor) {
    struct evfw_argmax_desc desc;
    memcpy(&desc, descriptor, sizeof desc);
    struct argmax_job job;
    evfw_refusal refusal = open_job(&job, &desc);
    if (refusal)
        return refusal;

    struct evfw_binding ports[] = {
        tensor_binding(&job.input, &desc.input, false),
        {desc.indices, job.indices.size, sizeof(int32_t), true, NULL},
    };
    if ((refusal = evfw_bind(port, ports, 2)) || !job.input.size)
        return refusal;

    job.input.memory = ports[0].memory;
    job.indices.memory = ports[1].memory;
    const enum stored_as as = tensor_stored_as(&job.input);
    const struct argmax_kernels *kernels = argmax_kernels[port->isa];
    job.search = job.axis == AXIS_C ? kernels->searches[as].along : kernels->searches[as].across;
    job.block = block_extent(&job);
    job.split = tensor_split(job.indices.shape, LINE_ELEMENTS, port->workers);
    port->parallel_for(reduce_part, &job, job.split.parts,
                       (uint64_t)job.input.size + job.indices.size);
    return NULL;
}

const struct evfw_operation evfw_argmax = {
    .abi_version = 1, .descriptor_size = sizeof(struct evfw_argmax_desc), .run = run};
