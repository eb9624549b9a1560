/* A point's descriptor: a blend of four cells' unit vectors, made a unit vector again. */
#pragma once

#include "cells.h"
#include "common/arena.h"
#include "octet.h"

enum { TAPS = 4 };

/* The first of the two cells along one axis, which may be -1, and the weight of each. */
struct taps {
    int32_t first;
    float weights[2];
};

static struct taps taps_at(enum superpoint_profile profile, uint32_t pixel, uint32_t cells) {
    const float position = profile == SUPERPOINT_LIGHTGLUE_V1
                               ? (pixel - 3.5f) / (CELL * cells - 4.5f) * (cells - 1)
                               : pixel / 8.0f - 0.5f;
    const int32_t first = position < 0 ? -1 : (int32_t)position;
    const float fraction = position - first;
    return (struct taps){first, {1 - fraction, fraction}};
}

static inline float length_of(float squares) {
    return square_root(squares > 1e-24f ? squares : 1e-24f);
}

static void read_pair(const struct superpoint_job *job, int32_t y, int32_t x, float *values,
                      size_t stride) {
    for (uint32_t done = 0; done < 2;) {
        float *next = values + done * stride;
        if ((uint32_t)y < job->rows && x + done < job->columns) {
            done += read_cells(&job->coarse, y, x + done, 2 - done, next, stride);
        } else {
            memset(next, 0, stride * sizeof *next);
            done++;
        }
    }
}

/* Leaves it in the first of the four `cells`, and returns what makes it a unit vector. */
static float blend(const struct superpoint_job *job, struct pixel point, float *cells,
                   size_t stride) {
    const struct taps across = taps_at(job->profile, point.x, job->columns);
    const struct taps down = taps_at(job->profile, point.y, job->rows);
    for (int32_t row = 0; row < 2; row++)
        read_pair(job, down.first + row, across.first, cells + 2 * row * stride, stride);

    octet a = octet_of(0), b = a, c = a, d = a; /* an array would be kept in memory */
    for (size_t i = 0; i < stride; i += CELL) {
        a = octet_add(a, octet_square(octet_load(cells + i)));
        b = octet_add(b, octet_square(octet_load(cells + stride + i)));
        c = octet_add(c, octet_square(octet_load(cells + 2 * stride + i)));
        d = octet_add(d, octet_square(octet_load(cells + 3 * stride + i)));
    }
    const float sums[TAPS] = {octet_sum(a), octet_sum(b), octet_sum(c), octet_sum(d)};
    float factors[TAPS];
#pragma GCC unroll 4
    for (size_t tap = 0; tap < TAPS; tap++) {
        float squares = sums[tap];
        if (!(squares <= FLT_MAX)) {
            memset(cells + tap * stride, 0, stride * sizeof *cells);
            squares = 0;
        }
        factors[tap] = down.weights[tap / 2] * across.weights[tap % 2] / length_of(squares);
    }

    octet sum = octet_of(0);
    for (size_t i = 0; i < stride; i += CELL) {
        octet value = octet_scale(octet_load(cells + i), factors[0]);
        for (size_t tap = 1; tap < TAPS; tap++)
            value =
                octet_add(value, octet_scale(octet_load(cells + tap * stride + i), factors[tap]));
        octet_store(cells + i, value);
        sum = octet_add(sum, octet_square(value));
    }
    return 1 / length_of(octet_sum(sum));
}

static void store_descriptor(enum tensor_type type, const float *restrict values, size_t depth,
                             float factor, void *restrict out) {
    if (type == TENSOR_FLOAT32) {
        for (size_t i = 0; i < depth; i++)
            ((float *)out)[i] = values[i] * factor;
    } else if (type == TENSOR_INT8) {
        for (size_t i = 0; i < depth; i++)
            ((int8_t *)out)[i] = (int8_t)round_even(values[i] * factor * 127);
    } else {
        for (size_t i = 0; i < depth; i++) {
            const uint32_t bits = float_bits(values[i] * factor);
            ((uint16_t *)out)[i] = (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
        }
    }
}

/* Points come in order of score, so the processor cannot guess the next one's cells. */
SPECIALISED void prefetch_cells(const struct superpoint_job *job, struct pixel point) {
    const struct tensor *tensor = &job->coarse.tensor;
    if (tensor->storage != TENSOR_LINEAR)
        return;
    const int32_t x = taps_at(job->profile, point.x, job->columns).first;
    const int32_t y = taps_at(job->profile, point.y, job->rows).first;
    for (uint32_t tap = 0; tap < TAPS; tap++) {
        const uint32_t row = y + tap / 2, column = x + tap % 2;
        if (row >= job->rows || column >= job->columns)
            continue;
        const uint8_t *cell =
            tensor->memory + row * tensor->strides[AXIS_H] + column * tensor->strides[AXIS_W];
        for (size_t i = 0; i < evfw_min(job->depth * tensor->itemsize, 256); i += 64)
            __builtin_prefetch(cell + i);
    }
}

static void describe(const void *argument, uint32_t index, void *scratch) {
    const struct superpoint_job *job = argument;
    const size_t stride = evfw_round_up(job->depth, CELL), bytes = job->descriptor_bytes;
    struct arena arena = arena_open(scratch);
    float *cells = arena_take(&arena, TAPS * stride * sizeof *cells);
    memset(cells, 0, TAPS * stride * sizeof *cells); /* for the lanes past the depth */
    size_t slot = index * SLOTS_PER_TASK;
    const size_t end = evfw_min(slot + SLOTS_PER_TASK, job->capacity);
    for (; slot < evfw_min(end, job->count); slot++) {
        if (slot + 1 < job->count)
            prefetch_cells(job, job->chosen[slot + 1]);
        const float factor = blend(job, job->chosen[slot], cells, stride);
        store_descriptor(job->descriptor_type, cells, job->depth, factor,
                         job->out_descriptors + slot * bytes);
    }
    memset(job->out_descriptors + slot * bytes, 0, (end - slot) * bytes);
    arena_close(&arena);
}
