#include "box.h"

void box_start(struct box *box, const struct crop_columns *columns,
               const struct source_plane *plane, const struct row_kernels *kernels,
               struct arena *arena) {
    const size_t count = columns->count, taps = columns->tap_count / count;
    const size_t pixel_bytes = plane->pixel_bytes, shift = plane->x_shift;
    const size_t start = (columns->sources[0] >> shift) * pixel_bytes;
    const size_t end = ((columns->sources[columns->tap_count - 1] >> shift) + 1u) * pixel_bytes;
    *box =
        (struct box){kernels, columns, pixel_bytes, plane->row_pitch, start, .bytes = end - start};
    box->totals = take_row(arena, box->bytes, sizeof(uint16_t));
    memset(box->totals + box->bytes, 0, sizeof(uint64_t));
    box->places = arena_take(arena, columns->tap_count * sizeof(uint16_t));
    box->inside = arena_take(arena, count);
    box->padded = take_row(arena, count, sizeof(int32_t));
    for (size_t channel = 0; channel < 3; channel++)
        box->sums[channel] = take_row(arena, count, sizeof(int32_t));

    const uint16_t *outside = columns->outside, *outside_end = outside + columns->outside_count;
    for (size_t i = 0, at = 0; i < count; i++) {
        const size_t used = (size_t)columns->weights[0][i];
        box->inside[i] = 0;
        for (size_t tap = 0; tap < taps; tap++, at++) {
            const bool is_outside = outside < outside_end && *outside == at;
            const bool reads = tap < used && !is_outside;
            outside += is_outside;
            box->inside[i] += reads;
            box->places[at] =
                (uint16_t)((reads ? (columns->sources[at] >> shift) * pixel_bytes : end) - start);
        }
    }
}

/* One 64-bit addition serves all of a pixel's channels. No sum carries out of its 16 bits. */
SPECIALISED void sum_across(const struct box *box, size_t taps, uintptr_t next, size_t next_rows) {
    _Static_assert(PREPROC_MAX_BOX_TAPS * PREPROC_MAX_BOX_TAPS * 255 <= UINT16_MAX, "no carry");
    const uint16_t *totals = box->totals, *places = box->places;
    int32_t *first = box->sums[0], *second = box->sums[1], *third = box->sums[2];
    const size_t count = box->columns->count, bytes = box->bytes, step = bytes * next_rows / count;
    for (size_t i = 0, fetched = 0; i < count; i++) {
        prefetch(next + fetched); /* each sample fetches its share of the next rows */
        if ((fetched += step) >= bytes) {
            fetched = 0;
            next += box->row_pitch;
        }
        uint64_t sum = 0;
        for (size_t tap = 0; tap < taps; tap++) {
            uint64_t pixel;
            memcpy(&pixel, totals + *places++, sizeof pixel);
            sum += pixel;
        }
        first[i] = (uint16_t)sum;
        second[i] = (uint16_t)(sum >> 16);
        third[i] = (uint16_t)(sum >> 32);
    }
}

void box_sum(const struct box *box, const uint8_t *const *rows, size_t row_count) {
    box->kernels->box_add(rows, row_count, box->start, box->bytes, box->totals);
    const size_t next_rows = row_count ? row_count - 1 : 0; /* neighbouring boxes share a row */
    const uintptr_t next = row_count ? (uintptr_t)rows[next_rows] + box->start + box->row_pitch : 0;
    const size_t taps = box->columns->tap_count / box->columns->count;
    if (taps == 2)
        sum_across(box, 2, next, next_rows);
    else if (taps == 4)
        sum_across(box, 4, next, next_rows);
    else if (taps == 6)
        sum_across(box, 6, next, next_rows);
    else
        sum_across(box, 8, next, next_rows);
}

const int32_t *box_pad(const struct box *box, size_t channel, uint8_t padding, size_t row_count,
                       size_t row_taps) {
    const int32_t *sums = box->sums[box->pixel_bytes == 1 ? 0 : channel];
    if (row_count == row_taps && !box->columns->outside_count)
        return sums;
    for (size_t i = 0; i < box->columns->count; i++) {
        size_t taps = (size_t)box->columns->weights[0][i] * row_taps;
        box->padded[i] = sums[i] + padding * (int32_t)(taps - box->inside[i] * row_count);
    }
    return box->padded;
}
