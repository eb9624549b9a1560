#include "copy.h"

#include <string.h>

static bool rows_adjoin(const struct grid *grid, struct extent n) {
    return n.rows == 1 || grid->row_step == (uint64_t)n.pixels * grid->pixel_step;
}

static void join_rows(const struct grid *a, const struct grid *b, struct extent *n) {
    if (rows_adjoin(a, *n) && rows_adjoin(b, *n))
        *n = (struct extent){1, n->rows * n->pixels, n->channels};
}

static inline void copy_strided(const uint8_t *from, size_t from_step, uint8_t *to, size_t to_step,
                                size_t count, size_t size) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * from_step, size);
}

/* The longer of the row's two axes goes innermost. */
static void copy_row(const struct grid *from, const struct grid *to, struct extent n, size_t row,
                     size_t itemsize) {
    const bool across = n.pixels > n.channels;
    const size_t lines = across ? n.channels : n.pixels, count = across ? n.pixels : n.channels;
    const size_t from_step = across ? from->pixel_step : from->channel_step;
    const size_t to_step = across ? to->pixel_step : to->channel_step;
    for (size_t line = 0; line < lines; line++) {
        size_t pixel = across ? 0 : line, channel = across ? line : 0;
        const uint8_t *source = grid_at(from, row, pixel, channel);
        uint8_t *destination = grid_at(to, row, pixel, channel);
        if (from->plane || to->plane) {
            copy_strided(source, from_step, destination, to_step, count, 1);
            copy_strided(source + (from->plane ? from->plane : 1), from_step,
                         destination + (to->plane ? to->plane : 1), to_step, count, 1);
        } else if (itemsize == 1) {
            copy_strided(source, from_step, destination, to_step, count, 1);
        } else if (itemsize == 2) {
            copy_strided(source, from_step, destination, to_step, count, 2);
        } else {
            copy_strided(source, from_step, destination, to_step, count, 4);
        }
    }
}

void transform_copy(const struct grid *from, const struct grid *to, struct extent n,
                    size_t itemsize, narrow_fn *narrow, uint8_t fill, struct sweeps sweeps) {
    join_rows(from, to, &n);
    if (narrow)
        narrow(*from, *to, n, fill, sweeps);
    else
        for (size_t row = 0; row < n.rows; row++)
            copy_row(from, to, n, row, itemsize);
}
