/* A point's descriptor: a blend of four cells' unit vectors, made a unit vector again. */
#pragma once

#include "arena.h"
#include "superpoint/cells.h"
#include "superpoint/octet.h"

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

    octet sums[TAPS] = {0};
    for (size_t i = 0; i < stride; i += CELL)
        for (size_t tap = 0; tap < TAPS; tap++)
            sums[tap] = octet_add(sums[tap], octet_square(octet_load(cells + tap * stride + i)));
    float factors[TAPS];
#pragma GCC unroll 4
    for (size_t tap = 0; tap < TAPS; tap++) {
        float squares = octet_sum(sums[tap]);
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
            value = octet_add(value, octet_scale(octet_load(cells + tap * stride + i), factors[tap]));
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

static void describe(const void *argument, uint32_t index, void *scratch) {
    const struct superpoint_job *job = argument;
    const size_t stride = evfw_round_up(job->depth, CELL), bytes = job->descriptor_bytes;
    struct arena arena = arena_open(scratch);
    float *cells = arena_take(&arena, TAPS * stride * sizeof *cells);
    memset(cells, 0, TAPS * stride * sizeof *cells); /* for the lanes past the depth */
    size_t slot = index * SLOTS_PER_TASK;
    const size_t end = evfw_min(slot + SLOTS_PER_TASK, job->capacity);
    for (; slot < evfw_min(end, job->count); slot++) {
        const float factor = blend(job, job->chosen[slot], cells, stride);
        store_descriptor(job->descriptor_type, cells, job->depth, factor,
                         job->out_descriptors + slot * bytes);
    }
    memset(job->out_descriptors + slot * bytes, 0, (end - slot) * bytes);
    arena_close(&arena);
}
