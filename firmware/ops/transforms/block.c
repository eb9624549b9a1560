/* Converts one block. That needs runs of adjacent elements, so a side that has none is copied
 * through staging, which is room in the worker's scratch. */
#include "transforms.h"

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

/* Moves elements between any two grids without changing them: with `narrow` if there is one, and
 * otherwise one at a time. */
static void copy_grid(const struct grid *from, const struct grid *to, struct extent n,
                      size_t itemsize, narrow_fn *narrow, uint8_t fill, struct lookahead ahead) {
    join_rows(from, to, &n);
    if (narrow)
        narrow(*from, *to, n, fill, ahead);
    else
        for (size_t row = 0; row < n.rows; row++)
            copy_row(from, to, n, row, itemsize);
}

static enum stored_as format_of(const struct tensor *tensor, const struct grid *grid) {
    return grid->plane ? AS_PLANES : STORED_WHOLE[tensor->type];
}

static struct grid dense_grid(uint8_t *memory, struct extent n, size_t itemsize) {
    size_t pixel_step = n.channels * itemsize;
    return (struct grid){memory, n.pixels * pixel_step, pixel_step, itemsize, 0};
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

/* The kernel for whole, narrow pixels of an MLA tile, if this is such a block. */
static narrow_fn *narrow_kernel(const struct transform_job *job, const struct tensor *tensor,
                                const struct grid *grid, struct extent n) {
    const struct narrow_kernels *narrow = job->kernels->narrow;
    const bool written = tensor == &job->output;
    const size_t itemsize = tensor->itemsize;
    if (!narrow || tensor->storage == TENSOR_LINEAR || n.channels >= LEAST_RUN)
        return NULL;
    if (tensor->storage != TENSOR_COMPACT && grid->pixel_step == MLA_LANES * itemsize)
        return written ? narrow->pad[itemsize - 1] : narrow->unpad[itemsize - 1];
    if (grid->plane == n.channels && grid->pixel_step <= LEAST_RUN &&
        n.pixels * grid->pixel_step >= LEAST_RUN)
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
                    struct extent n, const struct repeats *repeats, struct lookahead ahead) {
    if (pixels_adjoin(&in, n) && pixels_adjoin(&out, n))
        n = (struct extent){n.rows, 1, n.pixels * n.channels};
    if (n.channels < LEAST_RUN) { /* then both sides are staged, so the block is one run */
        const uint32_t run = n.rows * n.channels, group = job->kernels->group;
        n = (struct extent){1, 1, run < group ? group : run};
    }
    if (n.pixels == 1) {
        n = (struct extent){1, n.rows, n.channels}; /* the loop over pixels is the tighter one */
        in.pixel_step = in.row_step;
        out.pixel_step = out.row_step;
    }
    job->kernels->convert[format_of(&job->input, &in)][format_of(&job->output, &out)](
        &in, &out, &n, &job->coefficients, ahead, repeats);
}

static void move_elements(const struct transform_job *job, const struct block *block,
                          struct lookahead ahead, struct staging staging, narrow_fn *unpack,
                          narrow_fn *pack) {
    const struct grid *from = &block->from.grid, *to = &block->to.grid;
    const struct extent n = block->extent;
    const size_t in_size = job->input.itemsize, out_size = job->output.itemsize;
    const bool stage_in = !has_runs(from, n, in_size), stage_out = !has_runs(to, n, out_size);
    const bool compact =
        job->input.storage == TENSOR_COMPACT || job->output.storage == TENSOR_COMPACT;
    if (job->input.type == job->output.type && compact && (unpack || pack) &&
        stage_in != stage_out) {
        (unpack ? unpack : pack)(*from, *to, n, 0, ahead); /* nothing to convert */
        return;
    }

    /* Each step prefetches the side that it touches, so that memory is never idle. */
    const struct grid in = stage_in ? dense_grid(staging.input, n, in_size) : *from;
    const struct grid out = stage_out ? dense_grid(staging.output, n, out_size) : *to;
    if (stage_in)
        copy_grid(from, &in, n, in_size, unpack, 0, (struct lookahead){ahead.input, 0});
    convert(job, in, out, n, &block->repeats,
            (struct lookahead){stage_in ? 0 : ahead.input, stage_out ? 0 : ahead.output});
    if (stage_out)
        copy_grid(&out, to, n, out_size, pack, job->fill, (struct lookahead){0, ahead.output});
}

void transform_block(const struct transform_job *job, const struct block *block,
                     struct lookahead ahead, struct staging staging) {
    const struct patch *to = &block->to;
    const struct extent n = block->extent;
    narrow_fn *unpack = narrow_kernel(job, &job->input, &block->from.grid, n);
    narrow_fn *pack = narrow_kernel(job, &job->output, &to->grid, n);
    const bool ends_pixels = n.channels == to->left.channels;
    if (to->unused_lanes && ends_pixels && !pack)
        fill_unused_lanes(to, n, job->fill);
    move_elements(job, block, ahead, staging, unpack, pack);
    if (to->tail_bytes && ends_pixels && n.pixels == to->left.pixels && n.rows == to->left.rows)
        memset(to->tail, 0, to->tail_bytes);
}
