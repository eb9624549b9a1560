/* Validates a Preproc descriptor without trusting the host's admission. */
#include "axis.h"
#include "canvas.h"
#include "job.h"

static const struct {
    unsigned planes, pixel_bytes, chroma_bytes, chroma_y_shift;
} formats[FORMAT_COUNT] = {
    [GRAY] = {1, 1, 0, 0}, [RGB] = {1, 3, 0, 0},  [BGR] = {1, 3, 0, 0},
    [NV12] = {2, 1, 2, 1}, [I420] = {3, 1, 1, 1}, [NV16] = {2, 1, 2, 0},
};

static const unsigned element_bytes[DTYPE_COUNT] = {
    [UINT8] = 1, [INT8] = 1, [BFLOAT16] = 2, [FLOAT16] = 2, [FLOAT32] = 4};

static bool within(int64_t value, int64_t low, int64_t high) {
    return low <= value && value <= high;
}

static bool is_side(int64_t extent) {
    return within(extent, 1, PREPROC_MAX_SIDE);
}

static bool is_inside(struct evfw_preproc_rect rect, int64_t width, int64_t height) {
    return is_side(rect.width) && is_side(rect.height) && within(rect.x, 0, width - rect.width) &&
           within(rect.y, 0, height - rect.height);
}

static bool is_clippable(struct evfw_preproc_rect rect) {
    const int64_t most = PREPROC_MAX_CLIPPED;
    return within(rect.width, 1, most) && within(rect.height, 1, most) &&
           within(rect.x, -most, most) && within(rect.y, -most, most);
}

static bool fits_half(float x) {
    return x == 0 || (fabsf(x) >= 0x1p-24f && fabsf(x) <= 65504);
}

static evfw_refusal check_choices(const struct evfw_preproc_desc *desc) {
    if (desc->input_format >= FORMAT_COUNT || desc->interpolation >= INTERPOLATION_COUNT ||
        desc->color_matrix >= MATRIX_COUNT || desc->dtype >= DTYPE_COUNT ||
        desc->layout >= LAYOUT_COUNT || desc->output_format > BGR || desc->is_roi_list > 1 ||
        desc->clip_destination > 1)
        return "an enumerated field: unknown value";
    if (desc->output_format == GRAY && desc->input_format != GRAY)
        return "output_format: gray needs gray input";
    if (!desc->frames || !is_side(desc->source_width) || !is_side(desc->source_height))
        return "source: needs a frame, with sides of 1..4096";
    if (!desc->slots || !is_side(desc->canvas_width) || !is_side(desc->canvas_height))
        return "canvas: needs a slot, with sides of 1..4096";
    if (is_tiled(desc) &&
        (desc->dtype > BFLOAT16 || !within(desc->tile_width, 1, desc->canvas_width) ||
         !within(desc->tile_height, 1, desc->canvas_height)))
        return "tile: must fit the canvas and hold uint8, int8 or bfloat16";
    return NULL;
}

static evfw_refusal check_coefficients(const struct evfw_preproc_desc *desc) {
    for (size_t channel = 0; channel < 3; channel++) {
        float offset = desc->offset[channel], multiplier = desc->multiplier[channel];
        if (!isfinite(offset) || !isfinite(multiplier))
            return "offset, multiplier: must be finite";
        if (desc->dtype == UINT8 && (offset != 0 || multiplier != 1))
            return "offset, multiplier: must be the identity for uint8";
        if (desc->dtype == INT8 &&
            (!fits_half(offset) || offset < -65248 || !fits_half(multiplier)))
            return "offset, multiplier: must fit binary16 for int8";
    }
    float multiplier = desc->quantization_multiplier;
    if (desc->dtype == INT8 &&
        !(multiplier > 0 && fits_half(multiplier) && within(desc->zero_point, -128, 127)))
        return "quantization: needs a positive binary16 multiplier and an int8 zero point";
    return NULL;
}

static bool box_fits(int32_t source_extent, int32_t destination_extent) {
    if (destination_extent > source_extent)
        return true;
    struct axis axis =
        axis_make((struct placement){0, source_extent, source_extent},
                  (struct placement){0, destination_extent, destination_extent}, false);
    return axis_box_footprint(&axis) <= PREPROC_MAX_BOX_TAPS;
}

static evfw_refusal check_crop(const struct evfw_preproc_desc *desc,
                               const struct evfw_preproc_crop *crop) {
    struct evfw_preproc_rect from = crop->source, to = crop->destination;
    if (desc->clip_destination && !is_clippable(to))
        return "crop.destination: size or origin out of range";
    if (!desc->clip_destination && !is_inside(to, desc->canvas_width, desc->canvas_height))
        return "crop.destination: must be inside the canvas";
    if (!desc->is_roi_list && !is_inside(from, desc->source_width, desc->source_height))
        return "crop.source: must be inside the frame";
    if (crop->frame >= desc->frames || !is_side(from.width) || !is_side(from.height) ||
        !within(from.x, -PREPROC_MAX_ORIGIN, PREPROC_MAX_ORIGIN) ||
        !within(from.y, -PREPROC_MAX_ORIGIN, PREPROC_MAX_ORIGIN))
        return "crop.source: frame, size or origin out of range";
    if (desc->interpolation == IDENTITY && (from.width != to.width || from.height != to.height))
        return "interpolation: identity cannot resize";
    if (desc->interpolation == BOX_AVERAGE &&
        !(box_fits(from.width, to.width) && box_fits(from.height, to.height)))
        return "interpolation: a box has at most eight taps on each axis";
    return NULL;
}

static evfw_refusal check_crops(const struct evfw_preproc_desc *desc) {
    if (desc->is_roi_list ? desc->slots > PREPROC_MAX_CROPS || desc->crop_count > desc->slots
                          : desc->slots != desc->frames || desc->crop_count != 1)
        return "crop_count: does not suit the numbers of frames and slots";
    evfw_refusal refusal = NULL;
    for (size_t i = 0; i < desc->crop_count && !refusal; i++)
        refusal = check_crop(desc, &desc->crops[i]);
    return refusal;
}

static evfw_refusal describe_plane(struct preproc_job *job, size_t index,
                                   struct evfw_binding *binding) {
    const struct evfw_preproc_desc *desc = &job->desc;
    const struct evfw_preproc_plane *wire = &desc->planes[index];
    struct source_plane *plane = &job->planes[index];
    *plane = (struct source_plane){
        .row_pitch = wire->row_pitch,
        .frame_pitch = wire->frame_pitch,
        .pixel_bytes = index ? formats[desc->input_format].chroma_bytes
                             : formats[desc->input_format].pixel_bytes,
        .x_shift = index > 0,
        .y_shift = index ? formats[desc->input_format].chroma_y_shift : 0,
    };
    if ((desc->source_width & plane->x_shift) || (desc->source_height & plane->y_shift))
        return "source: subsampled axes must be even";
    plane->row_bytes = (desc->source_width >> plane->x_shift) * plane->pixel_bytes;
    uint64_t rows = desc->source_height >> plane->y_shift;
    uint64_t frame_bytes = (rows - 1) * wire->row_pitch + plane->row_bytes;
    if (wire->row_pitch < plane->row_bytes || wire->frame_pitch < frame_bytes)
        return "planes: a pitch is less than what it steps over";
    uint64_t size = (uint64_t)(desc->frames - 1) * wire->frame_pitch + frame_bytes;
    *binding = (struct evfw_binding){wire->span, size, 1, false, NULL};
    return NULL;
}

evfw_refusal preproc_validate(const struct evfw_port *port, const void *descriptor,
                              struct preproc_job *job) {
    const struct evfw_preproc_desc *desc = memcpy(&job->desc, descriptor, sizeof job->desc);
    evfw_refusal refusal;
    if ((refusal = check_choices(desc)) || (refusal = check_coefficients(desc)) ||
        (refusal = check_crops(desc)))
        return refusal;

    struct evfw_binding ports[4];
    job->plane_count = formats[desc->input_format].planes;
    for (size_t i = 0; i < job->plane_count; i++)
        if ((refusal = describe_plane(job, i, &ports[i])))
            return refusal;
    job->channels = desc->output_format == GRAY ? 1 : 3;
    job->element_bytes = element_bytes[desc->dtype];
    job->slot_bytes = canvas_bytes(job);
    ports[job->plane_count] =
        (struct evfw_binding){desc->output, (uint64_t)desc->slots * job->slot_bytes,
                              is_tiled(desc) ? 16 : job->element_bytes, true, NULL};
    if ((refusal = evfw_bind(port, ports, job->plane_count + 1)))
        return refusal;

    for (size_t i = 0; i < job->plane_count; i++)
        job->planes[i].memory = ports[i].memory;
    job->output = ports[job->plane_count].memory;
    return NULL;
}
