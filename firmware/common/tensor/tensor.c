#include "tensor.h"

enum role { D, H, W, C };

static const uint64_t TOO_LARGE = (uint64_t)UINT32_MAX + 1;

/* Stops at TOO_LARGE, so that a chain of products cannot wrap. */
static uint64_t times(uint64_t size, uint32_t count) {
    uint64_t product = (size < TOO_LARGE ? size : TOO_LARGE) * count;
    return product < TOO_LARGE ? product : TOO_LARGE;
}

static uint64_t up16(uint64_t size) {
    return (size + MLA_LANES - 1) / MLA_LANES * MLA_LANES;
}

static uint64_t linear_size(const struct tensor *tensor, size_t skipped, uint32_t widest_stride) {
    uint64_t size = tensor->itemsize;
    for (size_t axis = 0; axis < TENSOR_AXES; axis++)
        if (axis != skipped && tensor->strides[axis] <= widest_stride)
            size += times(tensor->strides[axis], tensor->shape[axis] - 1);
    return size;
}

static evfw_refusal open_linear(struct tensor *tensor, const struct evfw_tensor *desc,
                                uint64_t *size) {
    for (size_t axis = 0; axis < TENSOR_AXES; axis++)
        tensor->strides[axis] = tensor->shape[axis] > 1 ? desc->strides[axis] : tensor->itemsize;
    for (size_t axis = 0; axis < TENSOR_AXES; axis++) {
        uint32_t stride = tensor->strides[axis];
        if (stride % tensor->itemsize)
            return "tensor.strides: not a multiple of the element";
        if (tensor->shape[axis] > 1 && stride < linear_size(tensor, axis, stride))
            return "tensor.strides: elements overlap";
    }
    *size = linear_size(tensor, TENSOR_AXES, UINT32_MAX);
    return NULL;
}

static uint64_t tile_bytes(const struct tensor *tensor, unsigned clipped) {
    uint64_t bytes = tensor->itemsize;
    for (int role = C; role >= D; role--) {
        uint32_t tile = tensor->tile[role];
        uint32_t extent = clipped >> role & 1 ? tensor->shape[AXIS_D + role] % tile : tile;
        bytes = role == C && tensor->storage != TENSOR_COMPACT ? bytes * up16(extent)
                                                               : times(bytes, extent);
    }
    return up16(bytes);
}

static evfw_refusal open_tiled(struct tensor *tensor, const struct evfw_tensor *desc,
                               uint64_t *size) {
    if (tensor->type == TENSOR_FLOAT16 || tensor->type == TENSOR_FLOAT32)
        return "tensor.type: the MLA layouts hold uint8, int8 or bfloat16";
    for (int role = D; role <= C; role++) {
        tensor->tile[role] = desc->tile[role];
        if (!desc->tile[role] || desc->tile[role] > tensor->shape[AXIS_D + role])
            return "tensor.tile: must be 1..extent";
    }

    /* Starts as one tile's bytes, and grows to a row of tiles, a slice, a volume and the image. */
    uint64_t bytes[1 << TENSOR_ROLES];
    for (unsigned clipped = 0; clipped < 1 << TENSOR_ROLES; clipped++)
        bytes[clipped] = tile_bytes(tensor, clipped);
    static const enum role fastest_first[] = {W, H, D, C};
    for (size_t i = 0; i < TENSOR_ROLES; i++) {
        enum role role = fastest_first[i];
        unsigned bit = 1u << role;
        uint32_t whole = tensor->shape[AXIS_D + role] / tensor->tile[role];
        for (unsigned set = 0; set < 1 << TENSOR_ROLES; set++) {
            if (set & bit)
                continue;
            tensor->tile_steps[set][role] = (uint32_t)bytes[set];
            tensor->tile_steps[set | bit][role] = (uint32_t)bytes[set];
            bytes[set] = bytes[set | bit] = times(bytes[set], whole) + bytes[set | bit];
        }
    }

    *size = bytes[0];
    for (int axis = AXIS_D - 1; axis >= 0; axis--) {
        tensor->strides[axis] = (uint32_t)*size;
        *size = times(*size, tensor->shape[axis]);
    }
    return NULL;
}

evfw_refusal tensor_open(struct tensor *tensor, const struct evfw_tensor *desc,
                         const uint32_t shape[TENSOR_AXES]) {
    static const uint8_t itemsizes[TENSOR_TYPES] = {1, 1, 2, 2, 4};
    if (desc->type >= TENSOR_TYPES)
        return "tensor.type: unknown";
    if (desc->storage >= TENSOR_STORAGES)
        return "tensor.storage: unknown";
    memset(tensor, 0, sizeof *tensor);
    tensor->type = desc->type;
    tensor->storage = desc->storage;
    tensor->itemsize = itemsizes[desc->type];
    memcpy(tensor->shape, shape, sizeof tensor->shape);
    for (size_t axis = 0; axis < TENSOR_AXES; axis++)
        if (!shape[axis])
            return NULL;

    uint64_t size;
    evfw_refusal refusal = desc->storage == TENSOR_LINEAR ? open_linear(tensor, desc, &size)
                                                          : open_tiled(tensor, desc, &size);
    if (refusal)
        return refusal;
    tensor->size = (uint32_t)size;
    return size < TOO_LARGE ? NULL : "shape: spans 4 GiB or more";
}

static uint8_t *strided(const struct tensor *tensor, const uint32_t *at, size_t axes) {
    uint32_t offset = 0;
    for (size_t axis = 0; axis < axes; axis++)
        offset += at[axis] * tensor->strides[axis];
    return tensor->memory + offset;
}

static void linear_patch(const struct tensor *tensor, const uint32_t *at, struct patch *patch) {
    const uint32_t *shape = tensor->shape, *strides = tensor->strides;
    *patch = (struct patch){
        .grid = {strided(tensor, at, TENSOR_AXES), strides[AXIS_H], strides[AXIS_W],
                 strides[AXIS_C], 0},
        .left = {shape[AXIS_H] - at[AXIS_H], shape[AXIS_W] - at[AXIS_W],
                 shape[AXIS_C] - at[AXIS_C]},
    };
}

static void tiled_patch(const struct tensor *tensor, const uint32_t *at, struct patch *patch) {
    uint32_t index[TENSOR_ROLES], local[TENSOR_ROLES], extent[TENSOR_ROLES];
    unsigned clipped = 0;
    for (int role = D; role <= C; role++) {
        uint32_t tile = tensor->tile[role], position = at[AXIS_D + role];
        index[role] = position < tile ? 0 : position / tile;
        local[role] = position - index[role] * tile;
        extent[role] = evfw_min(tile, tensor->shape[AXIS_D + role] - index[role] * tile);
        clipped |= (unsigned)(extent[role] < tile) << role;
    }
    uint8_t *tile = strided(tensor, at, AXIS_D);
    for (int role = D; role <= C; role++)
        tile += index[role] * tensor->tile_steps[clipped][role];

    uint32_t pixels = extent[D] * extent[H] * extent[W];
    if (tensor->storage == TENSOR_BLOCKED) { /* each block is a padded tile of its own */
        uint32_t first = local[C] / MLA_LANES * MLA_LANES;
        tile += first * pixels * tensor->itemsize;
        local[C] -= first;
        extent[C] = evfw_min(extent[C] - first, MLA_LANES);
    }
    uint32_t lanes = tensor->storage == TENSOR_COMPACT ? extent[C] : (uint32_t)up16(extent[C]);
    uint32_t pixel_bytes = lanes * tensor->itemsize, bytes = pixels * pixel_bytes;
    uint32_t pixel = (local[D] * extent[H] + local[H]) * extent[W] + local[W];
    *patch = (struct patch){
        .grid = {tile + pixel * pixel_bytes + local[C], extent[W] * pixel_bytes, pixel_bytes, 1,
                 tensor->itemsize > 1 ? lanes : 0},
        .left = {extent[H] - local[H], extent[W] - local[W], extent[C] - local[C]},
        .unused_lanes = lanes - extent[C],
        .tail_bytes = local[D] + 1 == extent[D] ? -bytes % MLA_LANES : 0,
        .tail = tile + bytes,
    };
}

void tensor_patch(const struct tensor *tensor, const uint32_t at[TENSOR_AXES],
                  struct patch *patch) {
    if (tensor->storage == TENSOR_LINEAR)
        linear_patch(tensor, at, patch);
    else
        tiled_patch(tensor, at, patch);
}

struct tensor_split tensor_split(const uint32_t *shape, uint32_t channel_unit, uint32_t workers) {
    struct tensor_split split = {.shape = shape};
    uint32_t most_units = 0;
    for (uint32_t axis = 0; axis < TENSOR_AXES && most_units < 8 * workers; axis++) {
        const uint32_t unit = axis < AXIS_C ? 1 : channel_unit;
        if (shape[axis] / unit > most_units) {
            most_units = shape[axis] / unit;
            split = (struct tensor_split){shape, axis, unit, evfw_min(workers, most_units)};
        }
    }
    return split;
}

void tensor_part(const struct tensor_split *split, uint32_t index, struct tensor_part *part) {
    const uint32_t axis = split->axis, units = split->shape[axis] / split->unit;
    *part = (struct tensor_part){0};
    memcpy(part->end, split->shape, sizeof part->end);
    part->at[axis] = part->first[axis] = evfw_split(units, index, split->parts) * split->unit;
    if (index + 1 < split->parts)
        part->end[axis] = evfw_split(units, index + 1, split->parts) * split->unit;
}
