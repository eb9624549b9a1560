/* What a domain or a list of edges becomes, so that a value's bin is quick to find. */
#pragma once

#include "common/arena.h"
#include "common/floats.h"
#include "common/tier.h"
#include "descriptor.h"

/* A key is an unsigned integer that sorts as a column's value does. -0 equals +0, and infinities
 * and NaNs lie outside the finite values. */
static inline uint32_t key_of(enum column_type type, uint32_t bits) {
    if (type == COLUMN_FLOAT32)
        bits = (uint32_t)float_key_one_zero(bits);
    return type == COLUMN_UINT32 ? bits : bits ^ SIGN_BIT;
}

static inline float float_of_key(uint32_t key) {
    return float_of_bits((uint32_t)float_key_one_zero(key ^ SIGN_BIT));
}

static inline bool key_is_finite(enum column_type type, uint32_t key) {
    return type != COLUMN_FLOAT32 || (key > 0x00800000u && key < 0xFF800000u);
}

/* The host may be rewriting it, so what was checked must not be loaded again. */
static inline uint32_t key_at(enum column_type type, const uint32_t *source) {
    return key_of(type, *(const volatile uint32_t *)source);
}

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

/* cells_of() in locate.c must give the same cell for every key. */
static inline uint32_t cell_of(const struct cells *cells, enum column_type type, uint32_t key) {
    key = key < cells->low ? cells->low : key > cells->high ? cells->high : key;
    if (!cells->is_warped)
        return (key - cells->low) >> cells->shift;
    if (type == COLUMN_FLOAT32)
        return (uint32_t)(int32_t)((float_of_key(key) - cells->origin) * cells->scale);
    const float distance = (float)(int32_t)((key - cells->low) >> 1) + 1.0f;
    return (float_bits(distance) - FLOAT_ONE_BITS) >> cells->shift;
}

enum { LOCATE_ROWS = 256 };

/* Finds the bins of at most LOCATE_ROWS adjacent values. `mask` may be NULL. No result exceeds
 * binning->bins, whatever the host does to the values or the edges meanwhile. */
typedef void locate_fn(const struct binning *binning, const uint32_t *values, const uint32_t *mask,
                       size_t count, uint32_t *found);
EVFW_ALL_TIERS(locate_fn, value_histogram_locate);
