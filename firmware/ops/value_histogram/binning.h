/* What a domain or a list of edges becomes, so that a value's bin is quick to find. */
#pragma once

#include "common/arena.h"
#include "descriptor.h"
#include "keys.h"

enum method {
    BY_DIVISION,      /* equal widths, in binary64 */
    BY_LONG_DIVISION, /* equal widths, for integers whose products binary64 would round */
    BY_CELLS,         /* edges, through a table */
    BY_SEARCH,        /* edges, too many to copy */
};

struct division {
    double low, width; /* `low` is for floats */
    /* A float32 estimate of the quotient has this many bits after the point. With none, there is no
     * estimate. */
    uint32_t fraction_bits;
    float scale;
};

/* Cuts the keys between the inner edges into cells. Any cut that keeps their order is correct, and
 * the best leaves no two edges in one cell. */
struct cells {
    uint32_t count, low, high; /* other keys are clamped to these two */
    /* Equal steps of the key are linear for integers and logarithmic for floats. A warped cut is
     * the other way round. */
    bool is_warped;
    uint32_t shift;
    float origin, scale;
    const uint32_t *first_bins; /* of each cell; one more cell takes the dropped values */
    const uint32_t *last_keys;  /* of each bin, but UINT32_MAX for the last and the dropped */
};

struct binning {
    enum method method;
    enum column_type type;
    uint32_t bins;      /* also stands for a dropped value */
    uint32_t low, span; /* a key counts if key - low <= span */
    union {
        struct division division;
        struct cells cells;
        const uint32_t *edges;
    };
};

/* Each returns false if its bounds are invalid, and then no value counts. The host may be rewriting
 * them. `edges` has bins + 1 elements, and must outlive the binning. */
bool binning_of_domain(struct binning *binning, enum column_type type, uint32_t bins,
                       const uint32_t domain[2]);
bool binning_of_edges(struct binning *binning, enum column_type type, uint32_t bins,
                      const uint32_t *edges, struct arena *arena);

enum { FLOAT_ONE_BITS = 0x3F800000 };

/* locate_vector.h must give the same cell for every key. */
static inline uint32_t cell_of(const struct cells *cells, enum column_type type, uint32_t key) {
    key = key < cells->low ? cells->low : key > cells->high ? cells->high : key;
    if (!cells->is_warped)
        return (key - cells->low) >> cells->shift;
    if (type == COLUMN_FLOAT32)
        return (uint32_t)(int32_t)((float_of_key(key) - cells->origin) * cells->scale);
    float distance = (float)(int32_t)((key - cells->low) >> 1) + 1.0f;
    uint32_t bits;
    memcpy(&bits, &distance, sizeof bits);
    return (bits - FLOAT_ONE_BITS) >> cells->shift;
}
