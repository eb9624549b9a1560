/* The stages from an image to its corners: detection, selection, spacing and description. */
#pragma once

#include "common/arena.h"
#include "common/tier.h"
#include "descriptor.h"

/* A corner in one word. Ascending words are in a grid's order: score descending, then y, then x. */
typedef uint32_t corner;

enum { COORDINATE_BITS = 12, RANK_SHIFT = 2 * COORDINATE_BITS, BEST_SCORE = 255 };
_Static_assert(FEATURES_FAST_MAX_SIDE == 1 << COORDINATE_BITS, "every coordinate fits");

static inline corner corner_at(uint32_t x, uint32_t y, uint32_t score) {
    return (BEST_SCORE - score) << RANK_SHIFT | y << COORDINATE_BITS | x;
}

static inline uint32_t corner_x(corner point) {
    return point % (1u << COORDINATE_BITS);
}

static inline uint32_t corner_y(corner point) {
    return corner_x(point >> COORDINATE_BITS);
}

/* 0 for the best score. */
static inline uint32_t corner_rank(corner point) {
    return point >> RANK_SHIFT;
}

static inline uint32_t corner_score(corner point) {
    return BEST_SCORE - corner_rank(point);
}

/* Keeps at most `capacity` of the corners that it is offered: the first, or each cell's best. */
struct selection {
    corner *corners; /* room for twice the capacity */
    uint32_t capacity;
    uint32_t count; /* without a grid */

    uint32_t *cells;        /* NULL without a grid */
    uint32_t cell_count;    /* of those that have a quota */
    uint32_t quota, richer; /* the first `richer` cells get one more */
    uint32_t columns;
    const uint16_t *column_of, *row_of; /* by x and by y */
};

/* `corners` must have room for twice the capacity. The rest comes from the arena. */
struct selection selection_open(const struct evfw_features_desc *desc, corner *corners,
                                struct arena *arena);

/* Whether a corner in row `y` or below could still be kept. */
bool selection_wants_row(const struct selection *selection, uint32_t y);

/* Each cell's corners must come in raster order. */
void selection_offer(struct selection *selection, const corner *corners, uint32_t count);

/* Moves the winners to the start of `corners`, in an order fit to be offered again, and returns
 * how many there are. */
uint32_t selection_close(struct selection *selection);

/* Rows `top` to `end` - 1 of an image, without `border` pixels at either side. */
struct band {
    const uint8_t *image;
    uint32_t width, height;
    uint32_t top, end, border;
    uint8_t threshold;
};

/* Offers the band's corners in raster order, for as long as the selection wants them. A candidate
 * just outside the band suppresses as any other does. Every corner is a position that was searched,
 * and none comes twice, so a host that rewrites the image can only change which they are and their
 * scores. */
typedef void detect_band_fn(const struct band *band, struct selection *selection,
                            struct arena arena);

EVFW_BASE_TIERS(detect_band_fn, detect_band);

/* Sorts a grid's winners, drops those too near a better one, and returns how many are left.
 * `corners` has room for twice `count`. What this takes from its copy of the arena is free again
 * afterwards. */
uint32_t sort_and_space(const struct evfw_features_desc *desc, corner *corners, uint32_t count,
                        struct arena arena);

/* BRIEF: 256 comparisons between pixels around a corner. */
enum { BRIEF_BITS = 256, BRIEF_BYTES = BRIEF_BITS / 8 };

struct brief_pattern {
    int16_t offsets[BRIEF_BITS][2]; /* of each bit's two pixels, from the corner's */
};

void brief_plan(struct brief_pattern *pattern, uint32_t width);

void brief_describe(const struct brief_pattern *pattern, const uint8_t *centre,
                    uint8_t descriptor[BRIEF_BYTES]);
