/* A conversion needs runs of adjacent elements. A side that has none passes through staging. */
#include <string.h>

#include "transform/job.h"

static enum format format_of(const struct tensor *tensor, const struct grid *grid) {
    static const enum format formats[TENSOR_TYPES] = {AS_INT8, AS_INT8, AS_BFLOAT16, AS_FLOAT16,
                                                      AS_FLOAT32};
    return grid->plane ? AS_PLANES : formats[tensor->type];
}

static struct grid dense_grid(uint8_t *memory, struct extent n, size_t itemsize) {
    size_t pixel_step = n.channels * itemsize;
    return (struct grid){memory, n.pixels * pixel_step, pixel_step, itemsize, 0};
}

static bool rows_adjoin(const struct grid *grid, struct extent n) {
    return n.rows == 1 || grid->row_step == (uint64_t)n.pixels * grid->pixel_step;
}

static bool pixels_adjoin(const struct grid *grid, struct extent n) {
    return !grid->plane && (n.pixels == 1 || grid->pixel_step == n.channels * grid->channel_step);
}

static bool has_runs(const struct grid *grid, struct extent n, size_t itemsize) {
    if (!grid->plane && grid->channel_step != itemsize)
        return false;
    return n.channels >= LEAST_RUN ||
           (pixels_adjoin(grid, n) && n.pixels * n.channels >= LEAST_RUN);
}

static void join_rows(const struct grid *a, const struct grid *b, struct extent *n) {
    if (rows_adjoin(a, *n) && rows_adjoin(b, *n))
        *n = (struct extent){1, n->rows * n->pixels, n->channels};
}

/* Makes each row one wide pixel, and then all of them one, as far as both grids allow. */
static void join_pixels(struct grid *a, struct grid *b, struct extent *n) {
    for (int i = 0; i < 2 && pixels_adjoin(a, *n) && pixels_adjoin(b, *n); i++) {
        *n = (struct extent){1, n->rows, n->pixels * n->channels};
        a->pixel_step = a->row_step;
        b->pixel_step = b->row_step;
    }
}

static inline void copy_strided(const uint8_t *from, size_t from_step, uint8_t *to, size_t to_step,
                                size_t count, size_t size) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * from_step, size);
}

/* Copies one row's pixels from `first` on, with the longer of its two axes innermost. */
static void copy_row(const struct grid *from, const struct grid *to, struct extent n, size_t row,
                     size_t first, size_t itemsize) {
    const size_t pixels = n.pixels - first;
    const bool across = pixels > n.channels;
    const size_t lines = across ? n.channels : pixels, count = across ? pixels : n.channels;
    const size_t from_step = across ? from->pixel_step : from->channel_step;
    const size_t to_step = across ? to->pixel_step : to->channel_step;
    for (size_t line = 0; line < lines; line++) {
        size_t pixel = first + (across ? 0 : line), channel = across ? line : 0;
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

static void copy_block(const struct grid *from, const struct grid *to, struct extent n,
                       size_t itemsize, narrow_fn *narrow, uint8_t fill) {
    join_rows(from, to, &n);
    for (size_t row = 0; row < n.rows; row++) {
        size_t moved = 0;
        if (narrow)
            moved = narrow(grid_at(from, row, 0, 0), grid_at(to, row, 0, 0), n.pixels, n.channels,
                           fill);
        copy_row(from, to, n, row, moved, itemsize);
    }
}

/* The kernel for whole, narrow pixels of an MLA tile, if this is such a block. */
static narrow_fn *narrow_kernel(const struct transform_job *job, const struct patch *patch,
                                struct extent n, const struct tensor *tensor) {
    const struct narrow_kernels *narrow = job->kernels->narrow;
    const bool written = tensor == &job->output;
    const size_t itemsize = tensor->itemsize;
    if (!narrow || tensor->storage == TENSOR_LINEAR)
        return NULL;
    if (tensor->storage != TENSOR_COMPACT && patch->grid.pixel_step == MLA_LANES * itemsize)
        return written ? narrow->pad[itemsize - 1] : narrow->unpad[itemsize - 1];
    if (tensor->storage == TENSOR_COMPACT && patch->grid.plane == n.channels)
        return written ? narrow->split : narrow->join;
    return NULL;
}

/* Fills each plane's last 16 lanes. The elements among them are written afterwards. */
static void fill_unused_lanes(const struct patch *to, struct extent n, uint8_t fill) {
    const size_t last = n.channels + to->unused_lanes - MLA_LANES, plane = to->grid.plane;
    for (size_t row = 0; row < n.rows; row++)
        for (size_t pixel = 0; pixel < n.pixels; pixel++) {
            uint8_t *lanes = grid_at(&to->grid, row, pixel, last);
            memset(lanes, fill, MLA_LANES);
            if (plane)
                memset(lanes + plane, fill, MLA_LANES);
        }
}

static void convert(const struct transform_job *job, struct grid in, struct grid out,
                    struct extent n) {
    join_pixels(&in, &out, &n);
    if (n.channels < LEAST_RUN) /* then both sides are staged, and have the room */
        n.channels = LEAST_RUN;
    job->kernels->convert[format_of(&job->input, &in)][format_of(&job->output, &out)](
        &in, &out, &n, &job->coefficients);
}

void transform_block(const struct transform_job *job, const struct patch *from,
                     const struct patch *to, struct extent n, struct staging staging) {
    const size_t in_size = job->input.itemsize, out_size = job->output.itemsize;
    struct grid in = from->grid, out = to->grid;
    if (!has_runs(&in, n, in_size)) {
        in = dense_grid(staging.input, n, in_size);
        copy_block(&from->grid, &in, n, in_size, narrow_kernel(job, from, n, &job->input), 0);
    }

    const bool staged = !has_runs(&out, n, out_size), ends_pixels = n.channels == to->left.channels;
    narrow_fn *narrow = staged ? narrow_kernel(job, to, n, &job->output) : NULL;
    if (to->unused_lanes && ends_pixels && !narrow)
        fill_unused_lanes(to, n, job->fill);
    if (staged)
        out = dense_grid(staging.output, n, out_size);
    convert(job, in, out, n);
    if (staged)
        copy_block(&out, &to->grid, n, out_size, narrow, job->fill);

    if (to->tail_bytes && ends_pixels && n.pixels == to->left.pixels && n.rows == to->left.rows)
        memset(to->tail, 0, to->tail_bytes);
}
