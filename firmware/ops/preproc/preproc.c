/* Preproc: each row is sampled, coloured, converted and stored before the next is begun. */
#include "preproc/canvas.h"
#include "preproc/convert.h"
#include "preproc/sampler.h"

static const struct color_matrix matrices[MATRIX_COUNT] = {
    [BT601_FULL] = {0, 65536, 91881, -22553, -46802, 116130},
    [BT709_FULL] = {0, 65536, 103206, -12276, -30679, 121609},
    [BT601_LIMITED] = {16, 76309, 104597, -25675, -53279, 132201},
    [BT709_LIMITED] = {16, 76309, 117489, -13975, -34925, 138438},
};

/* At an odd whole ratio every sample lands on a pixel, and at an even one halfway between two. */
static enum method choose_method(uint32_t interpolation, const struct evfw_preproc_crop *crop) {
    struct evfw_preproc_rect from = crop->source, to = crop->destination;
    bool whole = from.width % to.width == 0 && from.height % to.height == 0;
    bool on_pixels = whole && from.width / to.width % 2 && from.height / to.height % 2;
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

/* One crop's rows, as R, G and B samples. */
struct source {
    const struct preproc_job *job;
    struct sampler samplers[3];
    struct crop_geometry chroma;
    uint8_t *converted[3];
};

static void source_start(struct source *source, const struct preproc_job *job, uint32_t frame,
                         const struct crop_geometry *geometry, struct arena *arena) {
    source->job = job;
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
    for (size_t channel = 0; is_yuv(job) && channel < 3; channel++)
        source->converted[channel] = take_row(arena, geometry->columns.count, 1);
}

static void source_row(struct source *source, const struct source_rows *rows, size_t count,
                       const void *rgb[3]) {
    const struct preproc_job *job = source->job;
    const void *samples[3];
    size_t channels = 0;
    for (size_t plane = 0; plane < job->plane_count; plane++) {
        sampler_row(&source->samplers[plane], rows, samples + channels);
        channels += source->samplers[plane].channels;
    }
    if (is_yuv(job))
        job->kernels.yuv_to_rgb((const uint8_t *[]){samples[0], samples[1], samples[2]},
                                &matrices[job->desc.color_matrix], source->converted, count);
    for (size_t channel = 0; channel < 3; channel++) {
        size_t stored = channels == 1 ? 0 : job->desc.input_format == BGR ? 2 - channel : channel;
        rgb[channel] = is_yuv(job) ? source->converted[channel] : samples[stored];
    }
}

/* Each part takes its share of the sampled rows and of the padding rows, which cost far less. */
static void render(const struct preproc_job *job, uint32_t slot, uint32_t part,
                   struct arena *arena) {
    const struct evfw_preproc_desc *desc = &job->desc;
    const struct evfw_preproc_crop *crop = &desc->crops[desc->is_roi_list ? slot : 0];
    struct evfw_preproc_rect from = crop->source, to = crop->destination;
    struct crop_geometry geometry = {
        .method = choose_method(desc->interpolation, crop),
        .across = axis_make(from.x, from.width, (int32_t)desc->source_width, to.width, is_yuv(job)),
        .down =
            axis_make(from.y, from.height, (int32_t)desc->source_height, to.height, is_yuv(job)),
    };
    uint32_t left = (uint32_t)(to.x + geometry.across.first),
             width = (uint32_t)geometry.across.count;
    uint32_t top = (uint32_t)(to.y + geometry.down.first);
    uint32_t height = width ? (uint32_t)geometry.down.count : 0;

    struct converter converter;
    struct canvas canvas;
    const uint8_t *elements[3];
    converter_start(&converter, job, arena);
    convert_padding(&converter, arena, elements);
    canvas_start(&canvas, job, job->output + slot * job->slot_bytes, elements, arena);

    uint32_t blank = desc->canvas_height - height, end = evfw_split(blank, part + 1, job->parts);
    for (uint32_t row = evfw_split(blank, part, job->parts); row < end; row++)
        canvas_write_row(&canvas, row < top ? row : row + height, 0, 0, NULL);

    uint32_t row = evfw_split(height, part, job->parts);
    end = evfw_split(height, part + 1, job->parts);
    if (row == end)
        return;
    struct source source;
    columns_plan(&geometry.columns, &geometry.across, geometry.method, arena);
    source_start(&source, job, desc->is_roi_list ? crop->frame : slot, &geometry, arena);
    for (; row < end; row++) {
        const void *rgb[3];
        struct source_rows rows;
        locate_rows(&rows, &geometry, geometry.down.first + (int32_t)row);
        source_row(&source, &rows, width, rgb);
        convert_row(&converter, rgb, sampler_gives_bytes(&source.samplers[0]), width, elements);
        canvas_write_row(&canvas, top + row, left, width, elements);
    }
}

static void run_task(const void *argument, uint32_t index, void *scratch) {
    const struct preproc_job *job = argument;
    uint32_t slot = index / job->parts, part = index % job->parts;
    if (job->desc.is_roi_list && slot >= job->desc.crop_count) {
        if (part == 0)
            memset(job->output + slot * job->slot_bytes, 0, job->slot_bytes);
        return;
    }
    struct arena arena = arena_open(scratch);
    render(job, slot, part, &arena);
    arena_close(&arena);
}

static evfw_refusal run(const struct evfw_port *port, void *descriptor) {
    static row_kernels_fn *const tiers[EVFW_ISA_COUNT] = EVFW_TIER_TABLE(preproc_rows);
    struct preproc_job job;
    evfw_refusal refusal = preproc_decode(port, descriptor, &job);
    if (refusal)
        return refusal;
    tiers[port->isa](&job.kernels);
    uint32_t images = job.desc.is_roi_list ? job.desc.crop_count : job.desc.slots;
    job.parts = images >= 4 * port->workers ? 1 : port->workers;
    uint64_t traffic = job.desc.planes[0].span.size + job.desc.output.size;
    port->parallel_for(run_task, &job, job.desc.slots * job.parts, traffic);
    return NULL;
}

const struct evfw_operation evfw_preproc = {EVFW_OP_PREPROC, 1, sizeof(struct evfw_preproc_desc),
                                            run};
