/* Maxima of the live scores. Max-pooling is separable, and done only around cells that have any. */
#pragma once

#include "common/arena.h"
#include "job.h"
#include "octet.h"

enum { USUAL_RADIUS = 4, MOST_REACH = SUPERPOINT_MAX_NMS_RADIUS / CELL };

static inline octet live_row(const float *scores, pixel_set live, size_t row) {
    return octet_keep(octet_load(scores + CELL * row), (uint8_t)(live >> CELL * row));
}

static uint32_t best_pixel(const float scores[CELL_PIXELS], pixel_set pixels) {
    if (!(pixels & (pixels - 1)))
        return first_pixel(pixels);
    octet columns = octet_of(0);
    for (size_t row = 0; row < CELL; row++)
        columns = octet_max(columns, live_row(scores, pixels, row));
    const octet best = octet_of(octet_greatest(columns));
    pixel_set worse = 0;
    for (size_t first = 0; first < CELL_PIXELS; first += CELL)
        worse |= (pixel_set)octet_above(best, octet_load(scores + first)) << first;
    return first_pixel(pixels & ~worse ? pixels & ~worse : pixels); /* even in a dirty workspace */
}

/* A cell and those above and below it. One beyond the image has no live pixel. */
struct pile {
    const float *scores[2 * MOST_REACH + 1];
    pixel_set live[2 * MOST_REACH + 1];
};

static inline octet pile_row(const struct pile *pile, size_t row) {
    return live_row(pile->scores[row / CELL], pile->live[row / CELL], row % CELL);
}

/* For each pixel of cell (y, x), the best live score within `radius` in its column. */
SPECIALISED void pool_down(const struct superpoint_job *job, uint32_t y, uint32_t x, size_t radius,
                           float *pooled, size_t stride) {
    const size_t reach = (radius + CELL - 1) / CELL, top = reach * CELL - radius;
    struct pile pile;
    for (size_t i = 0; i <= 2 * reach; i++) {
        const size_t row = y + i - reach;
        const bool is_inside = row < job->rows && x < job->columns;
        const size_t cell = is_inside ? row * job->columns + x : 0;
        pile.live[i] = is_inside ? job->live[cell] : 0;
        pile.scores[i] = job->scores[pile.live[i] ? cell : 0]; /* which spares a cache miss */
    }
    if (2 * radius < CELL) {
        for (size_t row = 0; row < CELL; row++) {
            octet best = octet_of(0);
            for (size_t i = 0; i <= 2 * radius; i++)
                best = octet_max(best, pile_row(&pile, top + row + i));
            octet_store(pooled + row * stride, best);
        }
        return;
    }
    /* All eight windows hold the eighth row, so each is a run up from it and a run down. */
    octet upper[CELL], best = octet_of(0);
#pragma GCC unroll 8
    for (size_t i = 1; i <= CELL; i++)
        upper[CELL - i] = best = octet_max(best, pile_row(&pile, top + CELL - i));
    best = octet_of(0);
    for (size_t row = CELL; row < 2 * radius; row++)
        best = octet_max(best, pile_row(&pile, top + row));
#pragma GCC unroll 8
    for (size_t row = 0; row < CELL; row++) {
        best = octet_max(best, pile_row(&pile, top + 2 * radius + row));
        octet_store(pooled + row * stride, octet_max(best, upper[row]));
    }
}

SPECIALISED pixel_set beaten_across(const float *scores, const float *pooled, size_t stride,
                                    size_t radius) {
    pixel_set beaten = 0;
    for (size_t row = 0; row < CELL; row++) {
        const float *window = pooled + row * stride - radius;
        octet best = octet_load(window);
        for (size_t i = 1; i <= 2 * radius; i++)
            best = octet_max(best, octet_load(window + i));
        beaten |= (pixel_set)octet_above(best, octet_load(scores + CELL * row)) << CELL * row;
    }
    return beaten;
}

SPECIALISED void pool_row(const struct superpoint_job *job, uint32_t y, size_t radius,
                          struct arena *arena) {
    const uint32_t reach = (radius + CELL - 1) / CELL, columns = job->columns;
    const size_t stride = CELL * (columns + 2 * reach), first = (size_t)y * columns;
    float *pooled = arena_take(arena, CELL * stride * sizeof *pooled); /* from cell -reach */
    uint32_t *busy = arena_take(arena, columns * sizeof *busy), count = 0;
    for (uint32_t x = 0; x < columns; x++) {
        busy[count] = x;
        count += job->live[first + x] != 0;
        job->peaks[first + x] = 0;
    }
    for (uint32_t i = 0, next = 0; i < count; i++)
        for (next = next > busy[i] ? next : busy[i]; next <= busy[i] + 2 * reach; next++)
            pool_down(job, y, next - reach, radius, pooled + CELL * next, stride);
    for (uint32_t i = 0; i < count; i++) {
        const size_t cell = first + busy[i];
        const float *own = pooled + CELL * (busy[i] + reach);
        job->peaks[cell] = job->live[cell] & ~beaten_across(job->scores[cell], own, stride, radius);
    }
}

static void find_peaks(const void *argument, uint32_t y, void *scratch) {
    const struct superpoint_job *job = argument;
    struct arena arena = arena_open(scratch);
    if (job->nms_radius == USUAL_RADIUS)
        pool_row(job, y, USUAL_RADIUS, &arena);
    else
        pool_row(job, y, job->nms_radius, &arena);
    arena_close(&arena);
}
