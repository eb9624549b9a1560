/* Where a tensor's elements are, whatever its layout. */
#pragma once

#include "common/operation.h"
#include "common/tier.h"
#include "descriptor.h"

enum { MLA_LANES = 16 };

struct tensor {
    uint8_t *memory; /* the caller's to set, from evfw_bind */
    enum tensor_type type;
    enum tensor_storage storage;
    uint32_t itemsize;
    uint32_t size;
    uint32_t shape[TENSOR_AXES];
    uint32_t strides[TENSOR_AXES]; /* of an MLA layout, only the outer axes' */
    uint32_t tile[TENSOR_ROLES];
    /* To the next tile along each role, for each set of roles along which a tile is clipped. */
    uint32_t tile_steps[1 << TENSOR_ROLES][TENSOR_ROLES];
};

/* How an element is stored. AS_PLANES is a bfloat16 whose two bytes lie in separate planes, as they
 * do in the MLA layouts. */
enum stored_as { AS_UINT8, AS_INT8, AS_BFLOAT16, AS_PLANES, AS_FLOAT16, AS_FLOAT32, STORED_FORMS };

static const enum stored_as STORED_WHOLE[TENSOR_TYPES] = {AS_UINT8, AS_INT8, AS_BFLOAT16,
                                                          AS_FLOAT16, AS_FLOAT32};

static inline enum stored_as tensor_stored_as(const struct tensor *tensor) {
    const bool has_planes = tensor->type == TENSOR_BFLOAT16 && tensor->storage != TENSOR_LINEAR;
    return has_planes ? AS_PLANES : STORED_WHOLE[tensor->type];
}

/* The bytes from one element to the next, if they are adjacent. */
SPECIALISED size_t stored_step(enum stored_as as) {
    return as == AS_FLOAT32 ? 4 : as == AS_BFLOAT16 || as == AS_FLOAT16 ? 2 : 1;
}

/* A bfloat16 or float32 element, as the bits of a float32. */
SPECIALISED uint32_t stored_float_bits(enum stored_as as, const uint8_t *source, size_t plane) {
    uint16_t half;
    uint32_t bits;
    if (as == AS_PLANES)
        return (uint32_t)source[plane] << 24 | (uint32_t)source[0] << 16;
    if (as == AS_BFLOAT16) {
        memcpy(&half, source, sizeof half);
        return (uint32_t)half << 16;
    }
    memcpy(&bits, source, sizeof bits);
    return bits;
}

struct extent {
    uint32_t rows, pixels, channels;
};

/* Evenly spaced elements. */
struct grid {
    uint8_t *memory;
    size_t row_step, pixel_step, channel_step;
    size_t plane; /* from an element's low byte to its high byte; 0 if it is stored whole */
};

static inline uint8_t *grid_at(const struct grid *grid, size_t row, size_t pixel, size_t channel) {
    return grid->memory + row * grid->row_step + pixel * grid->pixel_step +
           channel * grid->channel_step;
}

/* The grid that starts at one element, and reaches to the end of its tile or channel block. */
struct patch {
    struct grid grid;
    struct extent left;
    uint32_t unused_lanes; /* after the last of those channels */
    uint32_t tail_bytes;   /* that round the tile up, if they follow the last of those elements */
    uint8_t *tail;
};

/* Validates `desc`. A shape with a zero in it is empty, and must not be asked for a patch. */
evfw_refusal tensor_open(struct tensor *tensor, const struct evfw_tensor *desc,
                         const uint32_t shape[TENSOR_AXES]);

static inline struct evfw_binding tensor_binding(const struct tensor *tensor,
                                                 const struct evfw_tensor *desc, bool written) {
    uint32_t alignment = tensor->storage == TENSOR_LINEAR ? tensor->itemsize : MLA_LANES;
    return (struct evfw_binding){desc->span, tensor->size, alignment, written, NULL};
}

void tensor_patch(const struct tensor *tensor, const uint32_t at[TENSOR_AXES], struct patch *patch);

/* A shape, cut along one axis into a part for each worker. Cuts fall on multiples of `unit`. */
struct tensor_split {
    const uint32_t *shape;
    uint32_t axis, unit, parts;
};

/* One worker's part of a shape, and how far the worker has got. */
struct tensor_part {
    uint32_t first[TENSOR_AXES], end[TENSOR_AXES], at[TENSOR_AXES];
};

/* Cuts the outermost axis that divides about evenly, or else the one that divides best. Channels
 * are cut only at multiples of `channel_unit`. */
struct tensor_split tensor_split(const uint32_t *shape, uint32_t channel_unit, uint32_t workers);
void tensor_part(const struct tensor_split *split, uint32_t index, struct tensor_part *part);
