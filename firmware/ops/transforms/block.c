/* A conversion needs runs of adjacent elements. A side that has none passes through staging. */
#include <string.h>

#include "copy.h"
#include "job.h"

static enum format format_of(const struct tensor *tensor, const struct grid *grid) {
    static const enum format formats[TENSOR_TYPES] = {AS_INT8, AS_INT8, AS_BFLOAT16, AS_FLOAT16,
                                                      AS_FLOAT32};
    return grid->plane ? AS_PLANES : formats[tensor->type];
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
                    struct extent n, const struct sweeps *sweeps) {
    if (pixels_adjoin(&in, n) && pixels_adjoin(&out, n))
        n = (struct extent){n.rows, 1, n.pixels * n.channels};
    if (n.channels < LEAST_RUN) { /* then both sides are staged, so the block is one run */
        const uint32_t run = n.rows * n.channels, group = job->kernels->group;
        n = (struct extent){1, 1, run < group ? group : run};
    }
    if (n.pixels == 1 && !sweeps->input.row_bytes && !sweeps->output.row_bytes) {
        n = (struct extent){1, n.rows, n.channels}; /* the loop over pixels is the tighter one */
        in.pixel_step = in.row_step;
        out.pixel_step = out.row_step;
    }
    job->kernels->convert[format_of(&job->input, &in)][format_of(&job->output, &out)](
        &in, &out, &n, &job->coefficients, sweeps);
}

static void move_elements(const struct transform_job *job, const struct block *block,
                          const struct sweeps *sweeps, struct staging staging, narrow_fn *unpack,
                          narrow_fn *pack) {
    const struct grid *from = &block->from.grid, *to = &block->to.grid;
    const struct extent n = block->extent;
    const size_t in_size = job->input.itemsize, out_size = job->output.itemsize;
    const bool stage_in = !has_runs(from, n, in_size), stage_out = !has_runs(to, n, out_size);
    const bool compact =
        job->input.storage == TENSOR_COMPACT || job->output.storage == TENSOR_COMPACT;
    if (job->input.type == job->output.type && compact && (unpack || pack) &&
        stage_in != stage_out) {
        (unpack ? unpack : pack)(*from, *to, n, 0, *sweeps); /* nothing to convert */
        return;
    }

    /* Each step sweeps the side that it touches, so that memory is never idle. */
    struct sweeps converting = *sweeps, moving = {0};
    if (unpack && !compact)
        moving.input = sweeps->input, converting.input = (struct sweep){0};
    if (pack && !compact)
        moving.output = sweeps->output, converting.output = (struct sweep){0};
    const struct grid in = stage_in ? dense_grid(staging.input, n, in_size) : *from;
    const struct grid out = stage_out ? dense_grid(staging.output, n, out_size) : *to;
    if (stage_in)
        transform_copy(from, &in, n, in_size, unpack, 0, moving);
    convert(job, in, out, n, &converting);
    if (stage_out)
        transform_copy(&out, to, n, out_size, pack, job->fill, moving);
}

void transform_block(const struct transform_job *job, const struct block *block,
                     const struct sweeps *sweeps, struct staging staging) {
    const struct patch *to = &block->to;
    const struct extent n = block->extent;
    narrow_fn *unpack = narrow_kernel(job, &job->input, &block->from.grid, n);
    narrow_fn *pack = narrow_kernel(job, &job->output, &to->grid, n);
    const bool ends_pixels = n.channels == to->left.channels;
    if (to->unused_lanes && ends_pixels && !pack)
        fill_unused_lanes(to, n, job->fill);
    move_elements(job, block, sweeps, staging, unpack, pack);
    if (to->tail_bytes && ends_pixels && n.pixels == to->left.pixels && n.rows == to->left.rows)
        memset(to->tail, 0, to->tail_bytes);
}
