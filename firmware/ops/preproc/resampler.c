#include "resampler.h"

#include "blocks.h"
#include "columns.h"

enum { NO_BATCH = -1 };

_Static_assert(BLEND_ROWS <= 2 * FILTER_BATCH + 1, "the smallest ring holds one blend's rows");

static size_t length(struct index_range window) {
    return (size_t)(window.end - window.first);
}

static struct index_range overlap(struct index_range a, struct index_range b) {
    return (struct index_range){a.first > b.first ? a.first : b.first,
                                a.end < b.end ? a.end : b.end};
}

static struct index_range all_taps(const struct filter *filter, struct index_range indices) {
    return (struct index_range){filter_window(filter, indices.first).first,
                                filter_window(filter, indices.end - 1).end};
}

/* Pillow 13's rule. The order shows in the result, because the first pass is rounded. */
static bool goes_down_first(const struct axis *across, const struct axis *down) {
    int32_t rows_lost = down->extent - down->resized_extent;
    return rows_lost > 0 && rows_lost > 2 * (across->extent - across->resized_extent);
}

struct resize resize_make(const struct axis *across, const struct axis *down,
                          struct index_range rows, bool cubic, struct arena *arena) {
    size_t taps = (size_t)(across->extent > down->extent ? across->extent : down->extent);
    struct resize resize = {.across = across, .down = down, .rows = rows, .cubic = cubic};
    resize.scratch.heights = arena_take(arena, taps * sizeof(double));
    resize.scratch.weights = arena_take(arena, (taps + 2) * sizeof(int32_t));
    return resize;
}

static void plan_across(struct resampler *resampler, const struct filter *filter,
                        struct arena *arena) {
    const int32_t first = filter->axis->first, left = resampler->columns.first;
    const size_t count = (size_t)filter->axis->count;
    struct pair_range *ranges = arena_take(arena, count * sizeof *ranges);
    size_t pair_count = 0, most_pairs = 0, widest_strip = 0;
    for (size_t i = 0; i < count; i++) {
        struct index_range taps = filter_window(filter, first + (int32_t)i);
        ranges[i] = (struct pair_range){(uint16_t)((taps.first - left) / 2),
                                        (uint16_t)((taps.end - left + 1) / 2)};
        size_t pairs = (size_t)(ranges[i].end - ranges[i].first);
        pair_count += pairs;
        most_pairs = pairs > most_pairs ? pairs : most_pairs;
        size_t strip = (size_t)(ranges[i].end - ranges[i - i % FILTER_STRIP].first);
        widest_strip = strip > widest_strip ? strip : widest_strip;
    }

    struct weight_pair *weights = arena_take(arena, pair_count * sizeof *weights);
    resampler->across = (struct filter_program){
        .ranges = ranges,
        .weights = weights,
        .count = count,
        .channels = resampler->channels,
        .most_pairs = most_pairs,
        .channel_pitch = evfw_round_up(count, FILTER_STRIP),
        .transposed =
            take_row(arena, 2 * widest_strip * resampler->channels, FILTER_BATCH * sizeof(int16_t)),
    };
    for (size_t i = 0; i < count; i++) {
        int32_t index = first + (int32_t)i;
        size_t lead = (size_t)(filter_window(filter, index).first - left) % 2;
        filter_weigh(filter, index, lead, resampler->scratch, weights);
        weights += ranges[i].end - ranges[i].first;
    }
}

static size_t line_bytes(const struct resampler *resampler) {
    return resampler->channels * resampler->across.channel_pitch;
}

static void take_rows(struct resampler *resampler, struct arena *arena) {
    const size_t input_bytes = length(resampler->columns) * resampler->channels;
    const size_t pitch = resampler->input_pitch = evfw_round_up(input_bytes + ROW_SLACK, 64);
    size_t batches = 1;
    if (resampler->down_first) {
        resampler->staged = arena_take(arena, BLEND_ROWS * pitch);
        resampler->between = arena_take(arena, FILTER_BATCH * pitch);
        resampler->sums = take_row(arena, input_bytes, sizeof(int32_t));
    } else {
        resampler->staged = arena_take(arena, FILTER_BATCH * pitch);
        resampler->sums = take_row(arena, line_bytes(resampler), sizeof(int32_t));
        resampler->result = take_row(arena, line_bytes(resampler), 1);
        size_t wanted = filter_most_taps(&resampler->down) / FILTER_BATCH + 2;
        size_t room = RING_BYTES / (FILTER_BATCH * resampler->across.channel_pitch);
        batches = evfw_min(wanted, evfw_min(room, MAX_RING_BATCHES));
    }
    resampler->ring = take_row(arena, batches * FILTER_BATCH * line_bytes(resampler), 1);
    resampler->ring_batches = (uint32_t)batches;
    for (size_t i = 0; i < batches; i++)
        resampler->ring_holds[i] = NO_BATCH;
}

void resampler_start(struct resampler *resampler, const struct preproc_job *job, size_t plane,
                     uint32_t frame, const struct resize *resize, struct arena *arena) {
    const struct source_plane *source = &job->planes[plane];
    const struct axis *across = resize->across, *down = resize->down;
    const bool reads_padding = axis_reads_padding(across) || axis_reads_padding(down);
    const struct filter filter = filter_make(across, resize->cubic, source->x_shift);
    *resampler = (struct resampler){
        .kernels = &job->kernels,
        .plane = source,
        .frame = source->memory + frame * source->frame_pitch,
        .frame_rows = {0, down->frame_extent >> source->y_shift},
        .frame_columns = {0, across->frame_extent >> source->x_shift},
        /* Gray that blends with the padding is no longer the same in every output channel. */
        .channels = reads_padding ? job->channels : source->pixel_bytes,
        .down_first = goes_down_first(across, down),
        .down = filter_make(down, resize->cubic, source->y_shift),
        .scratch = resize->scratch,
        .columns =
            all_taps(&filter, (struct index_range){across->first, across->first + across->count}),
    };
    resampler->lines =
        resampler->down_first ? resize->rows : all_taps(&resampler->down, resize->rows);
    for (size_t channel = 0; channel < resampler->channels; channel++)
        resampler->padding[channel] =
            job->desc.padding[job->desc.input_format == BGR ? 2 - channel : channel];

    size_t row_taps = filter_most_taps(&resampler->down);
    resampler->row_weights = arena_take(arena, (row_taps + 1) / 2 * sizeof(struct weight_pair));
    plan_across(resampler, &filter, arena);
    take_rows(resampler, arena);
}

static void plan_estimates(struct resampler *resampler, struct arena *arena) {
    struct filter_program *program = &resampler->across;
    const size_t bytes = program->count * sizeof(struct estimate);
    if (!resampler->kernels->uses_estimates || program->most_pairs > MAX_ESTIMATE_PAIRS ||
        !arena_has_room(arena, bytes))
        return;
    struct estimate *estimates = arena_take(arena, bytes);
    const struct weight_pair *weights = program->weights;
    for (size_t i = 0; i < program->count; i++) {
        size_t pairs = (size_t)(program->ranges[i].end - program->ranges[i].first);
        if (!filter_estimate(weights, pairs, &estimates[i]))
            return;
        weights += pairs;
    }
    program->estimates = estimates;
}

void resampler_plan_shortcuts(struct resampler *resampler, struct arena *arena) {
    const size_t bytes = line_bytes(resampler) + ROW_SLACK;
    if (resampler->kernels->filter_blocks && arena_has_room(arena, bytes)) {
        resampler->separated = arena_take(arena, bytes);
        resampler->blocks = blocks_plan(&resampler->across,
                                        length(resampler->columns) * resampler->channels, arena);
    }
    if (!resampler->blocks.count)
        plan_estimates(resampler, arena);
}

static void fill_with_padding(const struct resampler *resampler, uint8_t *out, size_t pixels) {
    for (size_t i = 0; i < pixels; i++)
        for (size_t channel = 0; channel < resampler->channels; channel++)
            *out++ = resampler->padding[channel];
}

/* The row's pixels in `columns`, followed by ROW_SLACK bytes that may be read. */
static const uint8_t *plane_row(const struct resampler *resampler, int32_t row, size_t slot) {
    const struct source_plane *plane = resampler->plane;
    const struct index_range columns = resampler->columns;
    const struct index_range inside = overlap(columns, resampler->frame_columns);
    const size_t channels = resampler->channels;
    uint8_t *staged = resampler->staged + slot * resampler->input_pitch;
    if (row < 0 || row >= resampler->frame_rows.end || inside.first >= inside.end) {
        fill_with_padding(resampler, staged, length(columns));
        return staged;
    }

    const uint8_t *pixels = resampler->frame + (size_t)row * plane->row_pitch +
                            (size_t)inside.first * plane->pixel_bytes;
    size_t bytes_after = (size_t)(resampler->frame_rows.end - 1 - row) * plane->row_pitch +
                         plane->row_bytes - (size_t)inside.end * plane->pixel_bytes;
    if (length(inside) == length(columns) && channels == plane->pixel_bytes &&
        bytes_after >= ROW_SLACK)
        return pixels;

    size_t before = (size_t)(inside.first - columns.first), count = length(inside);
    uint8_t *out = staged + before * channels;
    fill_with_padding(resampler, staged, before);
    if (channels == plane->pixel_bytes)
        memcpy(out, pixels, count * channels);
    else
        for (size_t i = 0; i < count; i++)
            memset(out + 3 * i, pixels[i], 3);
    fill_with_padding(resampler, out + count * channels, (size_t)(columns.end - inside.end));
    return staged;
}

static const uint8_t *line(struct resampler *resampler, int32_t index);

static void blend_down(struct resampler *resampler, int32_t index, uint8_t *out, size_t bytes) {
    const struct index_range taps = filter_window(&resampler->down, index);
    filter_weigh(&resampler->down, index, 0, resampler->scratch, resampler->row_weights);
    for (int32_t first = taps.first; first < taps.end; first += BLEND_ROWS) {
        size_t count = evfw_min(BLEND_ROWS, (size_t)(taps.end - first));
        struct row_blend blend;
        blend.weights = resampler->row_weights + (first - taps.first) / 2;
        blend.pairs = (count + 1) / 2;
        blend.resumes = first > taps.first;
        blend.finishes = first + BLEND_ROWS >= taps.end;
        for (size_t i = 0; i < count; i++) {
            const int32_t row = first + (int32_t)i;
            if (resampler->down_first)
                blend.rows[i] = plane_row(resampler, row, i);
            else if (i && (row - resampler->lines.first) % FILTER_BATCH) /* in the same batch */
                blend.rows[i] = blend.rows[i - 1] + line_bytes(resampler);
            else
                blend.rows[i] = line(resampler, row);
        }
        if (count % 2)
            blend.rows[count] = blend.rows[0]; /* it has no weight */
        resampler->kernels->filter_down(&blend, resampler->sums, out, bytes);
    }
}

static void make_batch(struct resampler *resampler, int32_t first, uint8_t *out) {
    const uint8_t *rows[FILTER_BATCH];
    for (size_t i = 0; i < FILTER_BATCH; i++) {
        int32_t index = first + (int32_t)i;
        if (i && index >= resampler->lines.end) {
            rows[i] = rows[0];
        } else if (resampler->down_first) {
            uint8_t *row = resampler->between + i * resampler->input_pitch;
            blend_down(resampler, index, row, length(resampler->columns) * resampler->channels);
            rows[i] = row;
        } else {
            rows[i] = plane_row(resampler, index, i);
        }
    }
    size_t ahead = resampler->down_first ? 0 : FILTER_BATCH * resampler->plane->row_pitch;
    if (resampler->blocks.count)
        resampler->kernels->filter_blocks(&resampler->blocks, rows, ahead, out,
                                          line_bytes(resampler));
    else
        resampler->kernels->filter_across(&resampler->across, rows, ahead, out);
}

static const uint8_t *line(struct resampler *resampler, int32_t index) {
    uint32_t offset = (uint32_t)(index - resampler->lines.first), within = offset % FILTER_BATCH;
    uint32_t batch = offset / FILTER_BATCH, slot = batch % resampler->ring_batches;
    uint8_t *lines = resampler->ring + slot * FILTER_BATCH * line_bytes(resampler);
    if (resampler->ring_holds[slot] != (int32_t)batch) {
        resampler->ring_holds[slot] = (int32_t)batch;
        make_batch(resampler, index - (int32_t)within, lines);
    }
    return lines + within * line_bytes(resampler);
}

void resampler_row(struct resampler *resampler, int32_t index, const void **out) {
    const uint8_t *result = resampler->result;
    if (resampler->down_first)
        result = line(resampler, index);
    else
        blend_down(resampler, index, resampler->result, line_bytes(resampler));
    const size_t pitch = resampler->across.channel_pitch;
    if (resampler->blocks.count && resampler->channels > 1) {
        uint8_t *first = resampler->separated;
        resampler->kernels->separate(result, resampler->channels,
                                     (uint8_t *[]){first, first + pitch, first + 2 * pitch},
                                     resampler->across.count);
        result = first;
    }
    for (size_t channel = 0; channel < resampler->channels; channel++)
        out[channel] = result + channel * pitch;
}
