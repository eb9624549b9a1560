/* Draws the kept boxes' masks, a row of the basis at a time. */
#include "common/arena.h"
#include "values.h"

enum { SIDE = BOX_MASK_SIDE, BLOCK = 32 };

_Static_assert(SIDE % BLOCK == 0, "a block never leaves its row");

struct run {
    uint32_t start, end;
};

static uint32_t first_at_or_after(float x) {
    const float inside = clipped(x, SIDE);
    const uint32_t whole = (uint32_t)inside;
    return whole + ((float)whole < inside);
}

static struct run run_of(const struct corners *box, const float scales[2], size_t axis) {
    return (struct run){first_at_or_after(box->low[axis] * scales[axis]),
                        first_at_or_after(box->high[axis] * scales[axis])};
}

/* `basis` has a row for each channel. */
static void draw_block(const float *restrict basis, const float *restrict coefficients,
                       uint8_t *restrict pixels) {
    for (size_t x = 0; x < BLOCK; x++) {
        float lanes[SUM_LANES] = {0};
#pragma GCC unroll 32
        for (size_t k = 0; k < BOX_MASK_CHANNELS; k++)
            lanes[k % SUM_LANES] += basis[k * SIDE + x] * coefficients[k];
        const float sum = join_lanes(lanes);
        pixels[x] = (sum > 0) & is_finite(sum) ? 255 : 0;
    }
}

/* Where a mask's row or column falls in a planar basis: `share` of the way to the next. */
struct tap {
    uint32_t at, next;
    float share;
};

static struct tap tap_of(uint32_t index, uint32_t side) {
    const uint32_t centre = (2 * index + 1) * side, place = centre > SIDE ? centre - SIDE : 0;
    const uint32_t at = place / (2 * SIDE), rest = at + 1 < side ? place % (2 * SIDE) : 0;
    return (struct tap){at, at + (rest != 0), (float)rest / (2 * SIDE)};
}

static inline float between(float a, float b, float share) {
    return a + (b - a) * share;
}

/* Resizes a block of each plane, down and then across. `lines` has room for two rows of a plane. */
static void resize_block(const struct box_job *job, uint32_t y, uint32_t x, float *restrict lines,
                         float *restrict values) {
    const struct head *head = &job->heads[job->desc.basis];
    const struct evfw_head_tensor *shape = &job->desc.heads[job->desc.basis];
    const struct tap row = tap_of(y, shape->width);
    struct tap columns[BLOCK];
    for (uint32_t i = 0; i < BLOCK; i++)
        columns[i] = tap_of(x + i, shape->channels);
    const uint32_t first = columns[0].at, count = columns[BLOCK - 1].next + 1 - first;
    for (uint32_t k = 0; k < BOX_MASK_CHANNELS; k++, values += SIDE) {
        float *line = shape->channels == SIDE ? values : lines, *below = lines + count;
        head_read(head, k, row.at, first, count, line);
        flush_tiny(line, count);
        if (row.next != row.at) {
            head_read(head, k, row.next, first, count, below);
            flush_tiny(below, count);
            for (size_t i = 0; i < count; i++)
                line[i] = between(line[i], below[i], row.share);
        }
        for (size_t i = 0; i < BLOCK && line != values; i++) {
            const struct tap *tap = &columns[i];
            const float own = line[tap->at - first];
            values[i] =
                tap->next == tap->at ? own : between(own, line[tap->next - first], tap->share);
        }
        flush_tiny(values, BLOCK);
    }
}

/* A row of the basis, whose blocks are read when a box first needs them. */
struct basis_row {
    float *values, *lines;
    uint32_t y;
    bool is_read[SIDE / BLOCK];
};

static const float *basis_block(const struct box_job *job, struct basis_row *row, uint32_t x) {
    if (row->is_read[x / BLOCK])
        return row->values + x;
    if (job->desc.is_basis_planar)
        resize_block(job, row->y, x, row->lines, row->values + x);
    else
        for (uint32_t k = 0; k < BOX_MASK_CHANNELS; k++) {
            float *values = row->values + k * SIDE + x;
            head_read_across(&job->heads[job->desc.basis], row->y, x, k, BLOCK, values);
            flush_tiny(values, BLOCK);
        }
    row->is_read[x / BLOCK] = true;
    return row->values + x;
}

void EVFW_TIERED(draw_masks)(const void *shared, uint32_t part, void *scratch) {
    const struct box_job *job = shared;
    const float scales[2] = {SIDE / job->desc.axes[X].model_side,
                             SIDE / job->desc.axes[Y].model_side};
    const uint32_t top = evfw_split(SIDE, part, job->port->workers);
    const uint32_t bottom = evfw_split(SIDE, part + 1, job->port->workers);
    for (size_t slot = 0; slot < job->count; slot++)
        memset(job->extra + (slot * SIDE + top) * SIDE, 0, (bottom - top) * SIDE);

    struct arena arena = arena_open(scratch);
    float *values = arena_take(&arena, BOX_MASK_CHANNELS * SIDE * sizeof *values);
    float *lines = arena_take(&arena, 2 * BOX_MAX_BASIS_SIDE * sizeof *lines);
    for (uint32_t y = top; y < bottom; y++) {
        struct basis_row row = {values, lines, y, {false}};
        for (size_t slot = 0; slot < job->count; slot++) {
            const struct kept *box = &job->kept[slot];
            const struct run rows = run_of(&box->in_model, scales, Y);
            const struct run columns = run_of(&box->in_model, scales, X);
            if (y < rows.start || y >= rows.end || columns.start >= columns.end)
                continue;
            uint8_t pixels[SIDE];
            for (uint32_t x = columns.start / BLOCK * BLOCK; x < columns.end; x += BLOCK)
                draw_block(basis_block(job, &row, x), box->coefficients, pixels + x);
            memcpy(job->extra + (slot * SIDE + y) * SIDE + columns.start, pixels + columns.start,
                   columns.end - columns.start);
        }
    }
    arena_close(&arena);
}
