/* Everything about a crop's columns that is the same on every row. */
#pragma once

#include "arena.h"
#include "preproc/axis.h"
#include "preproc/rows.h"

struct columns {
    size_t count;
    /* Taps are stored pixel by pixel. A box of more than four has a second such list after the
     * first, so that four taps always fill one vector lane. */
    size_t lists, tap_count;
    uint16_t *sources; /* each tap's frame column */
    uint16_t *outside; /* the taps that read padding instead */
    size_t outside_count;
    float *weights[4]; /* LERP: see lerp_columns. CUBIC: each tap's weight. BOX: how many taps. */
    uint8_t *used;     /* BOX: 1 for each tap that counts */
};

void columns_plan(struct columns *columns, const struct axis *axis, enum method method,
                  struct arena *arena);

/* An array for a row kernel. */
static inline void *take_row(struct arena *arena, size_t count, size_t element_bytes) {
    return arena_take(arena, (count + ROW_SLACK) * element_bytes);
}
