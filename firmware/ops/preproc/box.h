/* Box averages of one plane. Whole rows are added first, so that the taps are picked out only once
 * for each destination row. */
#pragma once

#include "columns.h"

struct box {
    const struct row_kernels *kernels;
    const struct crop_columns *columns;
    size_t pixel_bytes, row_pitch;
    size_t start, bytes; /* the part of a source row that has the taps */
    uint16_t *totals;    /* of each of those bytes, followed by zeros */
    uint16_t *places;    /* of each tap in `totals`. One that reads no pixel is among the zeros. */
    uint8_t *inside;     /* how many of each sample's taps read a pixel */
    int32_t *sums[3], *padded;
};

void box_start(struct box *box, const struct crop_columns *columns,
               const struct source_plane *plane, const struct row_kernels *kernels,
               struct arena *arena);

/* Adds up each sample's pixels in these rows of the frame. There may be none. */
void box_sum(const struct box *box, const uint8_t *const *rows, size_t row_count);

/* One channel's sums, with `padding` for each tap that read no pixel. `row_taps` also counts the
 * rows that were outside the frame. They last until the next call. */
const int32_t *box_pad(const struct box *box, size_t channel, uint8_t padding, size_t row_count,
                       size_t row_taps);
