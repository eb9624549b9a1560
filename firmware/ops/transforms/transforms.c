/* The transforms: validation, and the walk that cuts their tensors into blocks. */
#include <float.h>

#include "common/arena.h"
#include "transforms.h"

enum {
    CACHED_BYTES = 8 << 20, /* a smaller job is usually in a cache, which answers soon */
    NEAR_BYTES = 1024,      /* far enough ahead for that */
    MOST_REPEATS = 4,       /* each is one more stream for the caches to follow */
};

static uint32_t least(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
    return evfw_min(evfw_min(a, b), evfw_min(c, d));
}

static size_t to_next_tile(const struct tensor *tensor, uint32_t channels) {
    return tensor->storage == TENSOR_LINEAR ? channels * tensor->itemsize
                                            : tensor->tile_steps[0][AXIS_C - AXIS_D];
}

static void find_block(const struct transform_job *job, const struct tensor_part *part,
                       struct block *block) {
    const uint32_t *at = part->at, *end = part->end;
    tensor_patch(&job->input, at, &block->from);
    tensor_patch(&job->output, at, &block->to);
    const struct extent *most = &job->block, *from = &block->from.left, *to = &block->to.left;
    block->extent = (struct extent){
        least(most->rows, from->rows, to->rows, end[AXIS_H] - at[AXIS_H]),
        least(most->pixels, from->pixels, to->pixels, end[AXIS_W] - at[AXIS_W]),
        least(most->channels, from->channels, to->channels, end[AXIS_C] - at[AXIS_C]),
    };
    block->repeats = ONCE;
    if (job->most_repeats > 1 && block->extent.channels == most->channels)
        block->repeats = (struct repeats){
            evfw_min(job->most_repeats, (end[AXIS_C] - at[AXIS_C]) / most->channels),
            to_next_tile(&job->input, most->channels), to_next_tile(&job->output, most->channels)};
}

static bool step_over(struct tensor_part *part, const struct block *block) {
    const struct extent *extent = &block->extent;
    for (int axis = AXIS_C; axis >= 0; axis--) {
        part->at[axis] += axis == AXIS_C   ? extent->channels * block->repeats.count
                          : axis == AXIS_W ? extent->pixels
                          : axis == AXIS_H ? extent->rows
                                           : 1;
        if (part->at[axis] < part->end[axis])
            return true;
        part->at[axis] = part->first[axis];
    }
    return false;
}

static uintptr_t near_ahead(const struct tensor *tensor, const struct grid *grid, struct extent n) {
    if (tensor->storage != TENSOR_LINEAR || n.rows == 1)
        return NEAR_BYTES;
    return (n.pixels * grid->pixel_step < NEAR_BYTES ? 2 : 1) * grid->row_step;
}

/* A little further on in the block, or the like element of `next` if there is one. */
static struct lookahead lookahead_of(const struct transform_job *job, const struct block *block,
                                     const struct block *next) {
    const struct grid *from = &block->from.grid, *to = &block->to.grid;
    if (next)
        return (struct lookahead){(uintptr_t)next->from.grid.memory - (uintptr_t)from->memory,
                                  (uintptr_t)next->to.grid.memory - (uintptr_t)to->memory};
    return (struct lookahead){near_ahead(&job->input, from, block->extent),
                              near_ahead(&job->output, to, block->extent)};
}

static uint64_t traffic(const struct transform_job *job) {
    return (uint64_t)job->input.size + job->output.size;
}

static void walk_blocks(const struct transform_job *job, struct tensor_part *part,
                        struct staging staging) {
    const bool looks_far = traffic(job) > CACHED_BYTES && job->block.channels <= BLOCK_ELEMENTS;
    struct block blocks[2], *block = &blocks[0], *next = &blocks[1];
    find_block(job, part, block);
    while (step_over(part, block)) {
        find_block(job, part, next);
        transform_block(job, block, lookahead_of(job, block, looks_far ? next : NULL), staging);
        struct block *done = block;
        block = next;
        next = done;
    }
    transform_block(job, block, lookahead_of(job, block, NULL), staging);
}

static void walk_part(const void *argument, uint32_t index, void *scratch) {
    const struct transform_job *job = argument;
    struct tensor_part part;
    tensor_part(&job->split, index, &part);
    struct arena arena = arena_open(scratch);
    const size_t room = BLOCK_ELEMENTS * sizeof(float) + STAGING_OVERRUN;
    struct staging staging;
    staging.input = arena_take(&arena, room);
    staging.output = arena_take(&arena, room);
    walk_blocks(job, &part, staging);
    arena_close(&arena);
}

static bool channels_apart(const struct tensor *tensor) {
    return tensor->storage == TENSOR_LINEAR && tensor->strides[AXIS_C] != tensor->itemsize;
}

static bool has_whole_runs(const struct transform_job *job, const uint32_t *tile) {
    return !channels_apart(&job->input) && !channels_apart(&job->output) &&
           tile[AXIS_C - AXIS_D] % LEAST_RUN == 0 && job->input.shape[AXIS_C] % LEAST_RUN == 0;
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
    /* Finding a block takes as long as moving a few rows, so they are taller if none is staged. */
    const bool is_tall = !linear && has_whole_runs(job, tile);
    return (struct extent){BLOCK_ELEMENTS / in_patch / pixels * (is_tall ? 2 : 1), pixels,
                           channels};
}

static bool continues_channels(const struct tensor *tensor, int axis) {
    return tensor->storage == TENSOR_LINEAR && !channels_apart(tensor) &&
           (tensor->shape[axis] == 1 ||
            tensor->strides[axis] == tensor->shape[AXIS_C] * tensor->itemsize);
}

/* Makes the axes that are contiguous on both sides into one run of channels. */
static void join_axes(struct tensor *a, struct tensor *b) {
    for (int axis = AXIS_W; axis >= 0; axis--) {
        if (!continues_channels(a, axis) || !continues_channels(b, axis))
            return;
        a->shape[AXIS_C] = b->shape[AXIS_C] *= b->shape[axis];
        a->shape[axis] = b->shape[axis] = 1;
    }
}

/* Divides the tensors among the workers, and each part into blocks. */
static void walk(const struct evfw_port *port, struct transform_job *job) {
    join_axes(&job->input, &job->output);
    const struct tensor *tiled = job->input.storage != TENSOR_LINEAR ? &job->input : &job->output;
    const bool linear = tiled->storage == TENSOR_LINEAR;
    const uint32_t *shape = tiled->shape, *tile = linear ? shape + AXIS_D : tiled->tile;
    job->block = block_extent(job, tile);
    const bool repeats = job->input.type == job->output.type && !linear &&
                         tiled->storage != TENSOR_BLOCKED && has_whole_runs(job, tile) &&
                         job->block.channels == tile[AXIS_C - AXIS_D] &&
                         traffic(job) <= CACHED_BYTES;
    job->most_repeats = repeats ? MOST_REPEATS : 1;
    job->split = tensor_split(shape, linear ? LINE_ELEMENTS : tile[AXIS_C - AXIS_D], port->workers);
    port->parallel_for(walk_part, job, job->split.parts, traffic(job));
}

/* The nine transforms differ only in what they admit. */
#define PAIR(from, to) (1u << (TENSOR_##from * TENSOR_TYPES + TENSOR_##to))

enum { /* sets of input and output types */
       CASTS = PAIR(FLOAT32, BFLOAT16) | PAIR(BFLOAT16, FLOAT32),
       COPIES = PAIR(INT8, INT8) | PAIR(BFLOAT16, BFLOAT16),
       NARROWINGS = PAIR(BFLOAT16, BFLOAT16) | PAIR(FLOAT16, BFLOAT16) | PAIR(FLOAT32, BFLOAT16),
       WIDENINGS = PAIR(BFLOAT16, BFLOAT16) | PAIR(BFLOAT16, FLOAT32),
       QUANTS = PAIR(BFLOAT16, INT8) | PAIR(FLOAT16, INT8) | PAIR(FLOAT32, INT8),
       DEQUANTS = PAIR(INT8, BFLOAT16) | PAIR(INT8, FLOAT32),
};

enum { /* sets of storages */
       LINEAR = 1 << TENSOR_LINEAR,
       TILED = 1 << TENSOR_COMPACT | 1 << TENSOR_PADDED,
       EITHER_MLA = TILED | 1 << TENSOR_BLOCKED,
};

struct admitted {
    uint32_t types, input_storages, output_storages;
};

static evfw_refusal admit(const struct evfw_transform_desc *desc, struct admitted admitted) {
    const uint32_t types = 1u << (desc->input.type * TENSOR_TYPES + desc->output.type);
    if (!(types & admitted.types))
        return "tensor.type: not a conversion of this transform";
    if (!(admitted.input_storages >> desc->input.storage & 1) ||
        !(admitted.output_storages >> desc->output.storage & 1))
        return "tensor.storage: not a layout of this transform";
    if (types & (QUANTS | DEQUANTS) && !(desc->factor > 0 && desc->factor <= FLT_MAX))
        return "factor: must be positive and finite";
    if (types & QUANTS && (desc->zero_point < INT8_MIN || desc->zero_point > INT8_MAX))
        return "zero_point: must be -128..127";
    if (desc->rounding >= ROUNDINGS)
        return "rounding: unknown";
    if (desc->fill < INT8_MIN || desc->fill > INT8_MAX)
        return "fill: must be -128..127";
    return NULL;
}

static evfw_refusal run(const struct evfw_port *port, void *descriptor, struct admitted admitted) {
    struct evfw_transform_desc desc;
    memcpy(&desc, descriptor, sizeof desc);
    struct transform_job job;
    evfw_refusal refusal;
    if ((refusal = tensor_open(&job.input, &desc.input, desc.shape)) ||
        (refusal = tensor_open(&job.output, &desc.output, desc.shape)) ||
        (refusal = admit(&desc, admitted)))
        return refusal;

    struct evfw_binding ports[] = {
        tensor_binding(&job.input, &desc.input, false),
        tensor_binding(&job.output, &desc.output, true),
    };
    if ((refusal = evfw_bind(port, ports, 2)) || !job.input.size)
        return refusal;

    job.input.memory = ports[0].memory;
    job.output.memory = ports[1].memory;
    job.kernels = transform_kernels[port->isa];
    job.coefficients = (struct coefficients){desc.factor, desc.zero_point, desc.rounding};
    job.fill = (uint8_t)desc.fill;
    walk(port, &job);
    return NULL;
}

#define TRANSFORM(name, ...)                                                                       \
    static evfw_refusal run_##name(const struct evfw_port *port, void *descriptor) {               \
        return run(port, descriptor, (struct admitted){__VA_ARGS__});                              \
    }                                                                                              \
    const struct evfw_operation evfw_##name = {.abi_version = 1,                                   \
                                               .descriptor_size =                                  \
                                                   sizeof(struct evfw_transform_desc),             \
                                               .run = run_##name}

TRANSFORM(cast, CASTS, LINEAR, LINEAR);
TRANSFORM(quant, QUANTS, LINEAR, LINEAR);
TRANSFORM(dequant, DEQUANTS, LINEAR, LINEAR);
TRANSFORM(tess, COPIES, LINEAR, TILED);
TRANSFORM(detess, COPIES, TILED, LINEAR);
TRANSFORM(cast_tess, NARROWINGS, LINEAR, TILED);
TRANSFORM(quant_tess, QUANTS, LINEAR, TILED);
TRANSFORM(detess_cast, WIDENINGS, EITHER_MLA, LINEAR);
TRANSFORM(detess_dequant, DEQUANTS, EITHER_MLA, LINEAR);
