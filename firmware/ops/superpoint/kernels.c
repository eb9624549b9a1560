/* SuperPoint's kernels that read the heads: from logits to candidates, and from points to
 * descriptors. An f32x8 is one row of a cell. */
#include "common/arena.h"
#include "common/head/read.h"
#include "job.h"

/* Reads up to `most` cells from (y, x) rightwards, `stride` floats apart. Returns how many. Unlike
 * head_read, it looks a tile up once for all its pixels and channel blocks. */
static inline uint32_t read_cells(const struct head *head, uint32_t y, uint32_t x, uint32_t most,
                                  float *values, size_t stride) {
    const struct tensor *tensor = &head->tensor;
    const uint32_t channels = tensor->shape[AXIS_C];
    const uint32_t per_tile =
        tensor->storage == TENSOR_LINEAR ? channels : tensor->tile[AXIS_C - AXIS_D];
    for (uint32_t first = 0; first < channels; first += per_tile) {
        struct patch patch;
        head_patch(head, y, x, first, &patch);
        most = evfw_min(most, patch.left.pixels);
        const struct grid *grid = &patch.grid;
        const size_t count = evfw_min(per_tile, channels - first);
        size_t blocks = 0, block_step = 0; /* the whole blocks before the last channels */
        if (tensor->storage == TENSOR_BLOCKED) {
            blocks = count / MLA_LANES;
            block_step = block_step_of(head, y, &patch);
        }
        for (size_t cell = 0; cell < most; cell++) {
            const uint8_t *bytes = grid_at(grid, 0, cell, 0);
            float *next = values + cell * stride + first;
            for (size_t block = 0; block < blocks; block++, next += MLA_LANES)
                read_run(head, bytes + block * block_step, grid->plane, 0, MLA_LANES, next);
            if (count == SUPERPOINT_LOGITS && !blocks) /* a constant count needs no tail */
                read_run(head, bytes, grid->plane, 0, SUPERPOINT_LOGITS, next);
            else if (count > blocks * MLA_LANES)
                read_run(head, bytes + blocks * block_step, grid->plane, 0,
                         count - blocks * MLA_LANES, next);
        }
    }
    return most;
}

/* After the pixels come the logit for "no point", and zeros that fill the vector. */
enum { DUSTBIN = CELL_PIXELS, ZERO, PADDED_LOGITS = CELL_PIXELS + CELL, BATCH_CELLS = 32 };

/* Each step goes through the whole batch, so that one cell's latency hides behind the next's. */
struct batch {
    float logits[BATCH_CELLS][PADDED_LOGITS], tops[BATCH_CELLS];
    /* Of the cells that may have a candidate. */
    float powers[BATCH_CELLS][PADDED_LOGITS], inverse_totals[BATCH_CELLS];
    uint32_t promising[BATCH_CELLS];
};

/* A NaN may change the verdict, but its cell has no candidate either way. */
static size_t find_promising(struct batch *batch, uint32_t cells, float least_gap) {
    size_t count = 0;
    for (uint32_t cell = 0; cell < cells; cell++) {
        const float *logits = batch->logits[cell];
        f32x8 columns = load_f32x8(logits);
        for (size_t row = 1; row < CELL; row++)
            columns = max_f32x8(columns, load_f32x8(logits + CELL * row));
        const float best = greatest_f32x8(columns);
        const float top = best > logits[DUSTBIN] ? best : logits[DUSTBIN];
        batch->promising[count] = cell;
        batch->tops[cell] = top;
        count += best - top > least_gap;
    }
    return count;
}

static void exponentiate(const float *restrict logits, float top, float *restrict powers) {
    for (size_t i = 0; i < PADDED_LOGITS; i++)
        powers[i] = exponential(logits[i] - top);
}

static float inverse_total(const float *powers, enum superpoint_profile profile) {
    f32x8 columns = load_f32x8(powers);
    for (size_t row = 1; row < CELL; row++)
        columns = add_f32x8(columns, load_f32x8(powers + CELL * row));
    const float total = sum_f32x8(columns) + powers[DUSTBIN];
    return 1 / (profile == SUPERPOINT_MAGICLEAP_DEMO_V1 ? total + 1e-5f * powers[ZERO] : total);
}

static pixel_set store_scores(const float *powers, float inverse, float floor, float *scores) {
    pixel_set candidates = 0;
    for (size_t first = 0; first < CELL_PIXELS; first += CELL) {
        const f32x8 row = scale_f32x8(load_f32x8(powers + first), inverse);
        store_f32x8(scores + first, row);
        candidates |= (pixel_set)above_f32x8(row, splat_f32x8(floor)) << first;
    }
    return candidates;
}

void EVFW_TIERED(superpoint_score_row)(const void *argument, uint32_t y, void *scratch) {
    const struct superpoint_job *job = argument;
    struct arena arena = arena_open(scratch);
    struct batch *batch = arena_take(&arena, sizeof *batch);
    for (size_t cell = 0; cell < BATCH_CELLS; cell++)
        store_f32x8(batch->logits[cell] + DUSTBIN, splat_f32x8(0));
    const size_t first = (size_t)y * job->columns;
    memset(job->live + first, 0, job->columns * sizeof *job->live);
    for (uint32_t x = 0, cells; x < job->columns; x += cells) {
        cells = read_cells(&job->logits, y, x, BATCH_CELLS, (float *)batch->logits, PADDED_LOGITS);
        const size_t count = find_promising(batch, cells, job->least_gap);
        for (size_t i = 0; i < count; i++) {
            const size_t cell = batch->promising[i];
            exponentiate(batch->logits[cell], batch->tops[cell], batch->powers[i]);
        }
        for (size_t i = 0; i < count; i++)
            batch->inverse_totals[i] = inverse_total(batch->powers[i], job->profile);
        for (size_t i = 0; i < count; i++) {
            const size_t cell = first + x + batch->promising[i];
            job->live[cell] = store_scores(batch->powers[i], batch->inverse_totals[i], job->floor,
                                           job->scores[cell]);
        }
    }
    arena_close(&arena);
}

/* A point's descriptor is a blend of four cells' unit vectors, made a unit vector again. */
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

    f32x8 a = splat_f32x8(0), b = a, c = a, d = a; /* an array would be kept in memory */
    for (size_t i = 0; i < stride; i += CELL) {
        a = add_f32x8(a, square_f32x8(load_f32x8(cells + i)));
        b = add_f32x8(b, square_f32x8(load_f32x8(cells + stride + i)));
        c = add_f32x8(c, square_f32x8(load_f32x8(cells + 2 * stride + i)));
        d = add_f32x8(d, square_f32x8(load_f32x8(cells + 3 * stride + i)));
    }
    const float sums[TAPS] = {sum_f32x8(a), sum_f32x8(b), sum_f32x8(c), sum_f32x8(d)};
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

    f32x8 sum = splat_f32x8(0);
    for (size_t i = 0; i < stride; i += CELL) {
        f32x8 value = scale_f32x8(load_f32x8(cells + i), factors[0]);
        for (size_t tap = 1; tap < TAPS; tap++)
            value =
                add_f32x8(value, scale_f32x8(load_f32x8(cells + tap * stride + i), factors[tap]));
        store_f32x8(cells + i, value);
        sum = add_f32x8(sum, square_f32x8(value));
    }
    return 1 / length_of(sum_f32x8(sum));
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
        for (size_t i = 0; i < depth; i++)
            ((uint16_t *)out)[i] = bfloat16_bits(values[i] * factor);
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

void EVFW_TIERED(superpoint_describe)(const void *argument, uint32_t index, void *scratch) {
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
