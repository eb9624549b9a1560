#include "source.h"

static const struct color_matrix matrices[MATRIX_COUNT] = {
    [BT601_FULL] = {0, 65536, 91881, -22553, -46802, 116130},
    [BT709_FULL] = {0, 65536, 103206, -12276, -30679, 121609},
    [BT601_LIMITED] = {16, 76309, 104597, -25675, -53279, 132201},
    [BT709_LIMITED] = {16, 76309, 117489, -13975, -34925, 138438},
};

/* At an odd whole ratio every sample lands on a pixel, and at an even one halfway between two. */
static enum method choose_method(uint32_t interpolation, const struct axis *across,
                                 const struct axis *down) {
    bool whole =
        across->extent % across->resized_extent == 0 && down->extent % down->resized_extent == 0;
    bool on_pixels = whole && across->extent / across->resized_extent % 2 &&
                     down->extent / down->resized_extent % 2;
    switch (interpolation) {
    case BILINEAR:
        return on_pixels ? PICK : whole ? MEAN : LERP;
    case BICUBIC:
        return on_pixels ? PICK : CUBIC;
    case BOX_AVERAGE:
        return BOX;
    default:
        return PICK;
    }
}

/* At a whole ratio, whether every sample's two taps are one sample of a subsampled plane. */
static bool taps_coincide(const struct axis *axis, unsigned shift) {
    struct taps taps = axis_taps(axis, MEAN, 0);
    return taps.count == 1 || (shift && (axis->origin + taps.first) % 2 == 0);
}

static void start_samplers(struct source *source, uint32_t frame, struct arena *arena) {
    const struct preproc_job *job = source->job;
    struct crop_geometry *geometry = &source->geometry;
    source->located = arena_take(arena, LOCATED_ROWS * sizeof *source->located);
    geometry->method = choose_method(job->desc.interpolation, &geometry->across, &geometry->down);
    columns_plan(&geometry->columns, &geometry->across, geometry->method, arena);
    if (lerps_in_halves(&job->kernels) && geometry->method == LERP)
        columns_narrow_fractions(&geometry->columns);
    sampler_start(&source->samplers[0], job, 0, frame, geometry, arena);
    if (is_yuv(job) && geometry->method == MEAN &&
        taps_coincide(&geometry->across, job->planes[1].x_shift) &&
        taps_coincide(&geometry->down, job->planes[1].y_shift)) {
        source->chroma = *geometry;
        source->chroma.method = PICK;
        columns_plan(&source->chroma.columns, &geometry->across, PICK, arena);
        geometry = &source->chroma;
    }
    for (size_t plane = 1; plane < job->plane_count; plane++)
        sampler_start(&source->samplers[plane], job, plane, frame, geometry, arena);
}

static void start_resamplers(struct source *source, uint32_t frame, struct index_range rows,
                             struct arena *arena) {
    const struct preproc_job *job = source->job;
    const struct resize resize = resize_make(&source->geometry.across, &source->geometry.down, rows,
                                             job->desc.interpolation == BICUBIC_ANTIALIAS, arena);
    for (size_t plane = 0; plane < job->plane_count; plane++)
        resampler_start(&source->resamplers[plane], job, plane, frame, &resize, arena);
    for (size_t plane = 0; plane < job->plane_count; plane++)
        resampler_plan_shortcuts(&source->resamplers[plane], arena);
}

/* At its own size, a filter gives each pixel back, and picking them is faster. */
static bool needs_filter(uint32_t interpolation, const struct axis *across,
                         const struct axis *down) {
    return (interpolation == BILINEAR_ANTIALIAS || interpolation == BICUBIC_ANTIALIAS) &&
           (across->extent != across->resized_extent || down->extent != down->resized_extent);
}

void source_start(struct source *source, const struct preproc_job *job, uint32_t frame,
                  const struct axis *across, const struct axis *down, struct index_range rows,
                  struct arena *arena) {
    source->job = job;
    source->located_range = (struct index_range){rows.first, rows.first};
    source->end = rows.end;
    source->antialiases = needs_filter(job->desc.interpolation, across, down);
    source->geometry = (struct crop_geometry){.across = *across, .down = *down};
    for (size_t channel = 0; is_yuv(job) && channel < 3; channel++)
        source->converted[channel] = take_row(arena, (size_t)across->count, 1);
    if (source->antialiases)
        start_resamplers(source, frame, rows, arena);
    else
        start_samplers(source, frame, arena);
}

static const struct source_rows *rows_of(struct source *source, int32_t index) {
    if (index == source->located_range.end) {
        int32_t count = (int32_t)evfw_min(LOCATED_ROWS, (size_t)(source->end - index));
        locate_rows(source->located, &source->geometry, index, count);
        source->located_range = (struct index_range){index, index + count};
    }
    return &source->located[index - source->located_range.first];
}

/* Returns the number of channels. */
static size_t sample_planes(struct source *source, int32_t index, const void *samples[3]) {
    size_t channels = 0;
    if (source->antialiases) {
        for (size_t plane = 0; plane < source->job->plane_count; plane++) {
            resampler_row(&source->resamplers[plane], index, samples + channels);
            channels += source->resamplers[plane].channels;
        }
        return channels;
    }
    const struct source_rows *rows = rows_of(source, index);
    for (size_t plane = 0; plane < source->job->plane_count; plane++) {
        sampler_row(&source->samplers[plane], rows, samples + channels);
        channels += source->samplers[plane].channels;
    }
    return channels;
}

void source_row(struct source *source, int32_t index, const void *rgb[3]) {
    const struct preproc_job *job = source->job;
    const void *samples[3] = {0};
    size_t channels = sample_planes(source, index, samples);
    if (is_yuv(job))
        job->kernels.yuv_to_rgb((const uint8_t *[]){samples[0], samples[1], samples[2]},
                                &matrices[job->desc.color_matrix], source->converted,
                                (size_t)source->geometry.across.count);
    for (size_t channel = 0; channel < 3; channel++) {
        size_t stored = channels == 1 ? 0 : job->desc.input_format == BGR ? 2 - channel : channel;
        rgb[channel] = is_yuv(job) ? source->converted[channel] : samples[stored];
    }
}
