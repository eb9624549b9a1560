/* Preproc: each row is sampled, coloured, converted and stored before the next is begun. */
#include "canvas.h"
#include "convert.h"
#include "source.h"

/* Each part takes its share of the sampled rows and of the padding rows, which cost far less. */
static void render(const struct preproc_job *job, uint32_t slot, uint32_t part,
                   struct arena *arena) {
    const struct evfw_preproc_desc *desc = &job->desc;
    const struct evfw_preproc_crop *crop = &desc->crops[desc->is_roi_list ? slot : 0];
    struct evfw_preproc_rect from = crop->source, to = crop->destination;
    struct axis across =
        axis_make((struct placement){from.x, from.width, (int32_t)desc->source_width},
                  (struct placement){to.x, to.width, (int32_t)desc->canvas_width}, is_yuv(job));
    struct axis down =
        axis_make((struct placement){from.y, from.height, (int32_t)desc->source_height},
                  (struct placement){to.y, to.height, (int32_t)desc->canvas_height}, is_yuv(job));
    uint32_t left = (uint32_t)(to.x + across.first), width = (uint32_t)across.count;
    uint32_t top = (uint32_t)(to.y + down.first), height = width ? (uint32_t)down.count : 0;
    uint32_t first = evfw_split(height, part, job->parts),
             end = evfw_split(height, part + 1, job->parts);

    struct converter converter;
    struct canvas canvas;
    const uint8_t *elements[3];
    converter_start(&converter, job, arena);
    convert_padding(&converter, arena, elements);
    canvas_start(&canvas, job, job->output + slot * job->slot_bytes, elements, top + end, arena);

    uint32_t blank = desc->canvas_height - height,
             blank_end = evfw_split(blank, part + 1, job->parts);
    for (uint32_t row = evfw_split(blank, part, job->parts); row < blank_end; row++)
        canvas_write_row(&canvas, row < top ? row : row + height, 0, 0, NULL);

    if (first == end)
        return;
    struct source source;
    source_start(&source, job, desc->is_roi_list ? crop->frame : slot, &across, &down,
                 (struct index_range){down.first + (int32_t)first, down.first + (int32_t)end},
                 arena);
    for (uint32_t row = first; row < end; row++) {
        const void *rgb[3];
        source_row(&source, down.first + (int32_t)row, rgb);
        uint8_t *in_output[3];
        bool is_direct = canvas_locate_channels(&canvas, top + row, left, width, in_output);
        convert_row(&converter, rgb, source_gives_bytes(&source), width,
                    is_direct ? in_output : converter.elements, elements);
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
    struct preproc_job job;
    evfw_refusal refusal = preproc_validate(port, descriptor, &job);
    if (refusal)
        return refusal;
    preproc_rows[port->isa](&job.kernels);
    uint32_t images = job.desc.is_roi_list ? job.desc.crop_count : job.desc.slots;
    job.parts = images >= 4 * port->workers ? 1 : port->workers;
    uint64_t traffic = job.desc.planes[0].span.size + job.desc.output.size;
    port->parallel_for(run_task, &job, job.desc.slots * job.parts, traffic);
    return NULL;
}

const struct evfw_operation evfw_preproc = {
    .abi_version = 2, .descriptor_size = sizeof(struct evfw_preproc_desc), .run = run};
