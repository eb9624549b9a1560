/* Keeps at most `capacity` of the corners that it is offered: the first, or each cell's best. */
#pragma once

#include "common/arena.h"
#include "corner.h"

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
