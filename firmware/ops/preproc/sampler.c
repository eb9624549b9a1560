#include "sampler.h"

#include "groups.h"

enum { NO_ROW = INT32_MIN };

static void take_cached_row(const struct sampler *sampler, struct cached_row *cached,
                            struct arena *arena) {
    const struct crop_columns *columns = &sampler->geometry->columns;
    cached->row = NO_ROW;
    for (size_t channel = 0; channel < sampler->channels; channel++) {
        if (!sampler->is_direct)
            cached->taps[channel] = take_row(arena, columns->tap_count + 3 * ROW_SLACK, 1);
        if (sampler->geometry->method == LERP)
            cached->lerped[channel] = take_row(arena, columns->count, sizeof(float));
    }
}

void sampler_start(struct sampler *sampler, const struct preproc_job *job, size_t plane,
                   uint32_t frame, const struct crop_geometry *geometry, struct arena *arena) {
    const struct source_plane *source = &job->planes[plane];
    bool reads_padding =
        axis_reads_padding(&geometry->across) || axis_reads_padding(&geometry->down);
    *sampler = (struct sampler){
        .kernels = &job->kernels,
        .geometry = geometry,
        .plane = source,
        .frame = source->memory + frame * source->frame_pitch,
        /* Gray that blends with the padding is no longer the same in every output channel. */
        .channels = reads_padding ? job->channels : source->pixel_bytes,
        .form = plane                                     ? ROUNDED
                : is_yuv(job) || job->desc.dtype == UINT8 ? TRUNCATED
                                                          : WITH_FRACTION,
        .cache_size = geometry->method == BOX     ? 0
                      : geometry->method == CUBIC ? 4
                      : geometry->method == PICK  ? 1
                                                  : 2,
    };
    if (job->kernels.group_lanes && !reads_padding &&
        (geometry->method == LERP || geometry->method == CUBIC)) {
        sampler->groups = groups_plan(&geometry->columns, source, job->kernels.group_lanes, arena);
        sampler->is_direct = sampler->groups.windows;
    }
    if (geometry->method == BOX)
        box_start(&sampler->box, &geometry->columns, source, &job->kernels, arena);
    else if (!sampler->is_direct)
        sampler->program = gather_plan(&geometry->columns, source, &job->kernels, arena);
    for (size_t channel = 0; channel < sampler->channels; channel++) {
        sampler->padding[channel] =
            job->desc.padding[job->desc.input_format == BGR ? 2 - channel : channel];
        sampler->floats[channel] = take_row(arena, geometry->columns.count, sizeof(float));
        sampler->bytes[channel] = take_row(arena, geometry->columns.count, 1);
    }
    for (int32_t i = 0; i < sampler->cache_size; i++)
        take_cached_row(sampler, &sampler->cache[i], arena);
    if (reads_padding && sampler->cache_size)
        take_cached_row(sampler, &sampler->outside_row, arena);
}

static const uint8_t *plane_row(const struct sampler *sampler, int32_t row) {
    return sampler->frame + (size_t)row * sampler->plane->row_pitch;
}

static void gather_row(const struct sampler *sampler, int32_t row, uint8_t *const taps[3]) {
    const struct crop_columns *columns = &sampler->geometry->columns;
    const struct source_plane *plane = sampler->plane;
    const uint8_t *pixels = plane_row(sampler, row);
    uint8_t short_row[MAX_GATHER_WINDOW];
    if (plane->row_bytes < MAX_GATHER_WINDOW)
        pixels = memcpy(short_row, pixels, plane->row_bytes);
    sampler->kernels->gather(&sampler->program, pixels, sampler->ahead, taps);

    for (size_t channel = plane->pixel_bytes; channel < sampler->channels; channel++)
        memcpy(taps[channel], taps[0], columns->tap_count);
    for (size_t i = 0; i < columns->outside_count; i++)
        for (size_t channel = 0; channel < sampler->channels; channel++)
            taps[channel][columns->outside[i]] = sampler->padding[channel];
}

/* The rows of one sample are consecutive, so none evicts another. */
static const struct cached_row *fetch(struct sampler *sampler, int32_t row) {
    const struct crop_columns *columns = &sampler->geometry->columns;
    struct cached_row *cached = &sampler->outside_row;
    if (row != OUTSIDE) {
        row >>= sampler->plane->y_shift;
        cached = &sampler->cache[row & (sampler->cache_size - 1)];
    }
    if (cached->row == row)
        return cached;
    cached->row = row;
    if (sampler->is_direct) {
        sampler->kernels->lerp_columns_direct(&sampler->groups, plane_row(sampler, row),
                                              sampler->ahead, cached->lerped);
        return cached;
    }
    if (row != OUTSIDE)
        gather_row(sampler, row, cached->taps);
    for (size_t channel = 0; channel < sampler->channels; channel++) {
        if (row == OUTSIDE)
            memset(cached->taps[channel], sampler->padding[channel], columns->tap_count);
        if (sampler->geometry->method == LERP)
            sampler->kernels->lerp_columns(cached->taps[channel], columns->weights,
                                           cached->lerped[channel], columns->count);
    }
    return cached;
}

static const void *in_form(const struct sampler *sampler, size_t channel, const float *values) {
    if (sampler->form == WITH_FRACTION)
        return values;
    sampler->kernels->to_bytes(values, sampler->form == ROUNDED, sampler->bytes[channel],
                               sampler->geometry->columns.count);
    return sampler->bytes[channel];
}

static void pick_row(struct sampler *sampler, const struct source_rows *rows, const void **out) {
    const struct cached_row *row = fetch(sampler, rows->rows[0]);
    for (size_t channel = 0; channel < sampler->channels; channel++)
        out[channel] = row->taps[channel];
}

static void mean_row(struct sampler *sampler, const struct source_rows *rows, const void **out) {
    const struct cached_row *top = fetch(sampler, rows->rows[0]);
    const struct cached_row *bottom = fetch(sampler, rows->rows[1]);
    size_t count = sampler->geometry->columns.count;
    for (size_t channel = 0; channel < sampler->channels; channel++) {
        const uint8_t *upper = top->taps[channel], *lower = bottom->taps[channel];
        if (sampler->form == WITH_FRACTION) {
            sampler->kernels->mean(upper, lower, sampler->floats[channel], count);
            out[channel] = sampler->floats[channel];
        } else {
            sampler->kernels->mean_to_bytes(upper, lower, sampler->form == ROUNDED,
                                            sampler->bytes[channel], count);
            out[channel] = sampler->bytes[channel];
        }
    }
}

/* Whether the least step from a sample below a quarter is normal in binary16. */
static bool are_steps_normal(const struct sampler *sampler, const struct source_rows *rows) {
    return sampler->geometry->columns.least_gap * rows->fraction >= 0x1p-14f;
}

/* One pass is faster where no row is worth caching. */
static bool is_sparse(const struct sampler *sampler, const struct source_rows *rows) {
    return sampler->is_direct && sampler->channels == 3 && sampler->geometry->down.ratio >= 2 &&
           (sampler->form != WITH_FRACTION || are_steps_normal(sampler, rows));
}

static void sparse_lerp_row(struct sampler *sampler, const struct source_rows *rows,
                            const void **out) {
    const struct direct_rows direct = {
        .rows = {plane_row(sampler, rows->rows[0]), plane_row(sampler, rows->rows[1])},
        .weights = {rows->fraction},
        .ahead = sampler->ahead,
    };
    sampler->kernels->lerp_sparse_pixels(&sampler->groups, &direct, sampler->floats);
    for (size_t channel = 0; channel < sampler->channels; channel++)
        out[channel] = in_form(sampler, channel, sampler->floats[channel]);
}

static void lerp_row(struct sampler *sampler, const struct source_rows *rows, const void **out) {
    const struct cached_row *top = fetch(sampler, rows->rows[0]);
    const struct cached_row *bottom = fetch(sampler, rows->rows[1]);
    size_t count = sampler->geometry->columns.count;
    float fraction = rows->fraction;
    for (size_t channel = 0; channel < sampler->channels; channel++) {
        const float *upper = top->lerped[channel], *lower = bottom->lerped[channel];
        if (top == bottom && !lerps_in_halves(sampler->kernels)) {
            out[channel] = in_form(sampler, channel, upper);
        } else if (sampler->form == WITH_FRACTION) {
            sampler->kernels->lerp_rows(upper, lower, fraction, are_steps_normal(sampler, rows),
                                        sampler->floats[channel], count);
            out[channel] = sampler->floats[channel];
        } else {
            sampler->kernels->lerp_rows_to_bytes(upper, lower, fraction, sampler->form == ROUNDED,
                                                 sampler->bytes[channel], count);
            out[channel] = sampler->bytes[channel];
        }
    }
}

static void cubic_row(struct sampler *sampler, const struct source_rows *rows, const void **out) {
    const struct crop_columns *columns = &sampler->geometry->columns;
    const uint8_t *quads[3][4];
    float weights[4];
    for (int32_t tap = 0; tap < 4; tap++) {
        const struct cached_row *row = fetch(sampler, rows->rows[tap]);
        weights[tap] = cubic_weight(rows->taps, tap);
        for (size_t channel = 0; channel < sampler->channels; channel++)
            quads[channel][tap] = row->taps[channel];
    }
    for (size_t channel = 0; channel < sampler->channels; channel++) {
        sampler->kernels->cubic(quads[channel], columns->weights, weights, sampler->floats[channel],
                                columns->count);
        out[channel] = in_form(sampler, channel, sampler->floats[channel]);
    }
}

static void direct_cubic_row(struct sampler *sampler, const struct source_rows *rows,
                             const void **out) {
    struct direct_rows direct = {.ahead = sampler->ahead};
    for (int32_t tap = 0; tap < 4; tap++) {
        direct.rows[tap] = plane_row(sampler, rows->rows[tap] >> sampler->plane->y_shift);
        direct.weights[tap] = cubic_weight(rows->taps, tap);
    }
    sampler->kernels->cubic_direct(&sampler->groups, &direct, sampler->floats);
    for (size_t channel = 0; channel < sampler->channels; channel++)
        out[channel] = in_form(sampler, channel, sampler->floats[channel]);
}

static void box_row(struct sampler *sampler, const struct source_rows *rows, const void **out) {
    const struct crop_columns *columns = &sampler->geometry->columns;
    const size_t row_taps = (size_t)rows->taps.count;
    const uint8_t *inside[PREPROC_MAX_BOX_TAPS];
    size_t count = 0;
    for (size_t tap = 0; tap < row_taps; tap++)
        if (rows->rows[tap] != OUTSIDE)
            inside[count++] = plane_row(sampler, rows->rows[tap] >> sampler->plane->y_shift);
    box_sum(&sampler->box, inside, count);
    for (size_t channel = 0; channel < sampler->channels; channel++) {
        const int32_t *sums =
            box_pad(&sampler->box, channel, sampler->padding[channel], count, row_taps);
        sampler->kernels->box_divide(sums, columns->weights[0], (float)row_taps,
                                     sampler->floats[channel], columns->count);
        out[channel] = in_form(sampler, channel, sampler->floats[channel]);
    }
}

SPECIALISED void locate_by(struct source_rows *located, struct axis down, enum method method,
                           int32_t first, int32_t count) {
    for (int32_t index = first; index < first + count; index++, located++) {
        const struct taps taps = located->taps = axis_taps(&down, method, index);
        for (int32_t tap = 0; tap < (method == LERP ? 2 : taps.count); tap++)
            located->rows[tap] = axis_source(&down, taps, tap);
        located->now = down.origin + (int32_t)taps.position;
        located->next = down.origin + (int32_t)(taps.position + down.ratio);
        if (method == LERP)
            located->fraction = lerp_fraction(taps);
    }
}

void locate_rows(struct source_rows *located, const struct crop_geometry *geometry, int32_t first,
                 int32_t count) {
    if (geometry->method == PICK)
        locate_by(located, geometry->down, PICK, first, count);
    else if (geometry->method == LERP || geometry->method == MEAN)
        locate_by(located, geometry->down, LERP, first, count);
    else
        locate_by(located, geometry->down, geometry->method, first, count);
}

void sampler_row(struct sampler *sampler, const struct source_rows *rows, const void **out) {
    /* Rows are too short, or too far apart, for the CPU to see which come next. */
    unsigned shift = sampler->plane->y_shift;
    int32_t advance = (rows->next >> shift) - (rows->now >> shift);
    sampler->ahead = (size_t)(advance > 2 ? advance : 2) * sampler->plane->row_pitch;
    switch (sampler->geometry->method) {
    case PICK:
        pick_row(sampler, rows, out);
        break;
    case MEAN:
        mean_row(sampler, rows, out);
        break;
    case LERP:
        if (is_sparse(sampler, rows))
            sparse_lerp_row(sampler, rows, out);
        else
            lerp_row(sampler, rows, out);
        break;
    case CUBIC:
        if (sampler->is_direct)
            direct_cubic_row(sampler, rows, out);
        else
            cubic_row(sampler, rows, out);
        break;
    case BOX:
        box_row(sampler, rows, out);
        break;
    }
}
