/* From logits to candidates. */
#pragma once

#include "cells.h"
#include "common/arena.h"
#include "common/head/exponential.h"
#include "octet.h"

/* After the pixels come the logit for "no point", and zeros that fill the vector. */
enum { DUSTBIN = CELL_PIXELS, ZERO, PADDED_LOGITS = CELL_PIXELS + CELL, BATCH_CELLS = 32 };

/* Each step goes through the whole batch, so that one cell's latency hides behind the next's. */
struct batch {
    float logits[BATCH_CELLS][PADDED_LOGITS], tops[BATCH_CELLS];
    /* Of the cells that may have a candidate. */
    float powers[BATCH_CELLS][PADDED_LOGITS], shares[BATCH_CELLS];
    uint32_t hopeful[BATCH_CELLS];
};

/* A NaN may change the verdict, but its cell has no candidate either way. */
static size_t sieve(struct batch *batch, uint32_t cells, float hopeless_gap) {
    size_t count = 0;
    for (uint32_t cell = 0; cell < cells; cell++) {
        const float *logits = batch->logits[cell];
        octet columns = octet_load(logits);
        for (size_t row = 1; row < CELL; row++)
            columns = octet_max(columns, octet_load(logits + CELL * row));
        const float best = octet_greatest(columns);
        const float top = best > logits[DUSTBIN] ? best : logits[DUSTBIN];
        batch->hopeful[count] = cell;
        batch->tops[cell] = top;
        count += best - top > hopeless_gap;
    }
    return count;
}

static void exponentiate(const float *restrict logits, float top, float *restrict powers) {
    for (size_t i = 0; i < PADDED_LOGITS; i++)
        powers[i] = exponential(logits[i] - top);
}

static float share_of_one(const float *powers, enum superpoint_profile profile) {
    octet columns = octet_load(powers);
    for (size_t row = 1; row < CELL; row++)
        columns = octet_add(columns, octet_load(powers + CELL * row));
    const float total = octet_sum(columns) + powers[DUSTBIN];
    return 1 / (profile == SUPERPOINT_MAGICLEAP_DEMO_V1 ? total + 1e-5f * powers[ZERO] : total);
}

static pixel_set store_scores(const float *powers, float share, float floor, float *scores) {
    pixel_set candidates = 0;
    for (size_t first = 0; first < CELL_PIXELS; first += CELL) {
        const octet row = octet_scale(octet_load(powers + first), share);
        octet_store(scores + first, row);
        candidates |= (pixel_set)octet_above(row, octet_of(floor)) << first;
    }
    return candidates;
}

static void score_row(const void *argument, uint32_t y, void *scratch) {
    const struct superpoint_job *job = argument;
    struct arena arena = arena_open(scratch);
    struct batch *batch = arena_take(&arena, sizeof *batch);
    for (size_t cell = 0; cell < BATCH_CELLS; cell++)
        octet_store(batch->logits[cell] + DUSTBIN, octet_of(0));
    const size_t first = (size_t)y * job->columns;
    memset(job->live + first, 0, job->columns * sizeof *job->live);
    for (uint32_t x = 0, cells; x < job->columns; x += cells) {
        cells = read_cells(&job->logits, y, x, BATCH_CELLS, (float *)batch->logits, PADDED_LOGITS);
        const size_t count = sieve(batch, cells, job->hopeless_gap);
        for (size_t i = 0; i < count; i++) {
            const size_t cell = batch->hopeful[i];
            exponentiate(batch->logits[cell], batch->tops[cell], batch->powers[i]);
        }
        for (size_t i = 0; i < count; i++)
            batch->shares[i] = share_of_one(batch->powers[i], job->profile);
        for (size_t i = 0; i < count; i++) {
            const size_t cell = first + x + batch->hopeful[i];
            job->live[cell] =
                store_scores(batch->powers[i], batch->shares[i], job->floor, job->scores[cell]);
        }
    }
    arena_close(&arena);
}
