/* Stores rows of elements in one output slot, in the output's layout. */
#pragma once

#include "common/arena.h"
#include "job.h"

struct canvas {
    const struct preproc_job *job;
    uint8_t *slot;
    size_t planes, pixel_bytes; /* a row is `planes` lines of pixels */
    interleave_order order;
    size_t band_bytes, whole_tiles; /* of a full row of tiles */
    size_t own_end;                 /* the row after the last that this task samples */
    uint8_t *line;
    const uint8_t *padding[3];
};

static inline bool is_tiled(const struct evfw_preproc_desc *desc) {
    return desc->layout == TILED_COMPACT || desc->layout == TILED_PAD_TO_16;
}

size_t canvas_bytes(const struct preproc_job *job);

/* `padding` is a canvas-wide row for each channel. The task's sampled rows end at `own_end`. */
void canvas_start(struct canvas *canvas, const struct preproc_job *job, uint8_t *slot,
                  const uint8_t *const padding[3], size_t own_end, struct arena *arena);

/* If row kernels can store each channel of these pixels straight in the output, says where. */
bool canvas_locate_channels(const struct canvas *canvas, size_t y, size_t x, size_t count,
                            uint8_t *channels[3]);

/* Writes all of row y: `count` pixels from column x, and padding around them. A row with pixels may
 * spill into those after it, up to `own_end`, so a task writes such rows in order. */
void canvas_write_row(const struct canvas *canvas, size_t y, size_t x, size_t count,
                      const uint8_t *const channels[3]);
