/* Where a tensor's elements are, whatever its layout. */
#pragma once

#include "common/operation.h"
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
