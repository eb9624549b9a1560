/* Resizes one plane of one crop with an antialiasing filter, a destination row at a time.
 *
 * There is a pass for each axis, and each rounds to bytes. The pass across makes a batch of lines
 * at once, and a ring keeps the latest batches. Its input is the source and its lines feed the pass
 * down, or else the pass down comes first and its lines are the result. */
#pragma once

#include "common/arena.h"
#include "filter.h"
#include "job.h"

/* The ring's limit, for each channel. Lines that a sample needs beyond it are made again. */
enum { RING_BYTES = 3 * FILTER_BATCH * PREPROC_MAX_SIDE, MAX_RING_BATCHES = 64 };

/* What a crop's planes share. The axes must outlast the resamplers. */
struct resize {
    const struct axis *across, *down;
    struct index_range rows; /* the destination indices that will be asked for */
    bool cubic;
    struct filter_scratch scratch;
};

struct resize resize_make(const struct axis *across, const struct axis *down,
                          struct index_range rows, bool cubic, struct arena *arena);

struct resampler {
    const struct row_kernels *kernels;
    const struct source_plane *plane;
    const uint8_t *frame;
    struct index_range frame_rows, frame_columns;
    unsigned channels;
    uint8_t padding[3];

    bool down_first;
    struct filter down;
    struct filter_scratch scratch;
    struct weight_pair *row_weights;
    struct filter_program across;
    struct block_program blocks; /* if there are any, they replace `across` */
    struct index_range columns;  /* all that the visible samples read */
    struct index_range lines;    /* all that this task asks of the pass across */

    size_t input_pitch;
    uint8_t *staged;  /* source rows that cannot be read where they are */
    uint8_t *between; /* down first: the batch that the pass across reads */
    uint8_t *ring;
    uint32_t ring_batches;
    int32_t ring_holds[MAX_RING_BATCHES];
    int32_t *sums;
    uint8_t *result, *separated;
};

void resampler_start(struct resampler *resampler, const struct preproc_job *job, size_t plane,
                     uint32_t frame, const struct resize *resize, struct arena *arena);

/* Speeds up the pass across, if it can. This may use up the arena, so it must come last. */
void resampler_plan_shortcuts(struct resampler *resampler, struct arena *arena);

/* Points `out` at each channel's bytes, in the plane's own order. They last until the next call. */
void resampler_row(struct resampler *resampler, int32_t index, const void **out);
