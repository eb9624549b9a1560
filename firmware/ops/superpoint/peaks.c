/* Maxima of the live scores. Max-pooling is separable, and done only around cells that have any. */
#include "common/arena.h"
#include "common/simd/simd.h"
#include "job.h"

enum { USUAL_RADIUS = 4, MOST_REACH = SUPERPOINT_MAX_NMS_RADIUS / CELL };

static inline f32x8 live_row(const float *scores, pixel_set live, size_t row) {
    return keep_f32x8(load_f32x8(scores + CELL * row), (uint8_t)(live >> CELL * row));
}

uint32_t EVFW_TIERED(superpoint_best_pixel)(const float scores[CELL_PIXELS], pixel_set pixels) {
    if (!(pixels & (pixels - 1)))
        return first_pixel(pixels);
    f32x8 columns = splat_f32x8(0);
    for (size_t row = 0; row < CELL; row++)
        columns = max_f32x8(columns, live_row(scores, pixels, row));
    const f32x8 best = splat_f32x8(greatest_f32x8(columns));
    pixel_set worse = 0;
    for (size_t first = 0; first < CELL_PIXELS; first += CELL)
        worse |= (pixel_set)above_f32x8(best, load_f32x8(scores + first)) << first;
    return first_pixel(pixels & ~worse ? pixels & ~worse : pixels); /* even in a dirty workspace */
}

/* A cell and those above and below it. One beyond the image has no live pixel. */
struct cell_column {
    const float *scores[2 * MOST_REACH + 1];
    pixel_set live[2 * MOST_REACH + 1];
};

static inline f32x8 column_row(const struct cell_column *column, size_t row) {
    return live_row(column->scores[row / CELL], column->live[row / CELL], row % CELL);
}

/* For each pixel of cell (y, x), the best live score within `radius` in its column. */
SPECIALISED void pool_down(const struct superpoint_job *job, uint32_t y, uint32_t x, size_t radius,
                           float *pooled, size_t stride) {
    const size_t reach = (radius + CELL - 1) / CELL, top = reach * CELL - radius;
    struct cell_column column;
    for (size_t i = 0; i <= 2 * reach; i++) {
        const size_t row = y + i - reach;
        const bool is_inside = row < job->rows && x < job->columns;
        const size_t cell = is_inside ? row * job->columns + x : 0;
        column.live[i] = is_inside ? job->live[cell] : 0;
        column.scores[i] = job->scores[column.live[i] ? cell : 0]; /* which spares a cache miss */
    }
    if (2 * radius < CELL) {
        for (size_t row = 0; row < CELL; row++) {
            f32x8 best = splat_f32x8(0);
            for (size_t i = 0; i <= 2 * radius; i++)
                best = max_f32x8(best, column_row(&column, top + row + i));
            store_f32x8(pooled + row * stride, best);
        }
        return;
    }
    /* All eight windows hold the eighth row, so each is a run up from it and a run down. */
    f32x8 upper[CELL], best = splat_f32x8(0);
#pragma GCC unroll 8
    for (size_t i = 1; i <= CELL; i++)
        upper[CELL - i] = best = max_f32x8(best, column_row(&column, top + CELL - i));
    best = splat_f32x8(0);
    for (size_t row = CELL; row < 2 * radius; row++)
        best = max_f32x8(best, column_row(&column, top + row));
#pragma GCC unroll 8
    for (size_t row = 0; row < CELL; row++) {
        best = max_f32x8(best, column_row(&column, top + 2 * radius + row));
        store_f32x8(pooled + row * stride, max_f32x8(best, upper[row]));
    }
}

SPECIALISED pixel_set beaten_across(const float *scores, const float *pooled, size_t stride,
                                    size_t radius) {
    pixel_set beaten = 0;
    for (size_t row = 0; row < CELL; row++) {
        const float *window = pooled + row * stride - radius;
        f32x8 best = load_f32x8(window);
        for (size_t i = 1; i <= 2 * radius; i++)
            best = max_f32x8(best, load_f32x8(window + i));
        beaten |= (pixel_set)above_f32x8(best, load_f32x8(scores + CELL * row)) << CELL * row;
    }
    return beaten;
}

SPECIALISED void pool_row(const struct superpoint_job *job, uint32_t y, size_t radius,
                          struct arena *arena) {
    const uint32_t reach = (radius + CELL - 1) / CELL, columns = job->columns;
    const size_t stride = CELL * (columns + 2 * reach), first = (size_t)y * columns;
    float *pooled = arena_take(arena, CELL * stride * sizeof *pooled); /* from cell -reach */
    uint32_t *occupied = arena_take(arena, columns * sizeof *occupied), count = 0;
    for (uint32_t x = 0; x < columns; x++) {
        occupied[count] = x;
        count += job->live[first + x] != 0;
        job->peaks[first + x] = 0;
    }
    for (uint32_t i = 0, next = 0; i < count; i++)
        for (next = next > occupied[i] ? next : occupied[i]; next <= occupied[i] + 2 * reach;
             next++)
            pool_down(job, y, next - reach, radius, pooled + CELL * next, stride);
    for (uint32_t i = 0; i < count; i++) {
        const size_t cell = first + occupied[i];
        const float *own = pooled + CELL * (occupied[i] + reach);
        job->peaks[cell] = job->live[cell] & ~beaten_across(job->scores[cell], own, stride, radius);
    }
}

void EVFW_TIERED(superpoint_find_peaks)(const void *argument, uint32_t y, void *scratch) {
    const struct superpoint_job *job = argument;
    struct arena arena = arena_open(scratch);
    if (job->nms_radius == USUAL_RADIUS)
        pool_row(job, y, USUAL_RADIUS, &arena);
    else
        pool_row(job, y, job->nms_radius, &arena);
    arena_close(&arena);
}
