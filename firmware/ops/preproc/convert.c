#include "convert.h"

#include "columns.h"
#include "common/floats.h"

enum { LEVELS = 256 };

static bool only_shifts(const uint8_t table[LEVELS]) {
    uint8_t differences = 0;
    for (unsigned level = 0; level < LEVELS; level++)
        differences |= (uint8_t)(table[level] - level - table[0]);
    return !differences;
}

void converter_start(struct converter *converter, const struct preproc_job *job,
                     struct arena *arena) {
    const struct evfw_preproc_desc *desc = &job->desc;
    converter->job = job;
    converter->widened = take_row(arena, desc->canvas_width + LEVELS, sizeof(float));
    for (size_t level = 0; level < LEVELS; level++)
        converter->widened[level] = (float)(int)level;
    for (size_t channel = 0; channel < job->channels; channel++) {
        struct affine *affine = &converter->affines[channel];
        *affine = (struct affine){desc->offset[channel], desc->multiplier[channel], 0, 0};
        converter->elements[channel] = take_row(arena, desc->canvas_width, job->element_bytes);
        if (desc->dtype != INT8)
            continue;
        *affine = (struct affine){round_half(affine->offset), round_half(affine->multiplier),
                                  round_half(desc->quantization_multiplier), desc->zero_point};
        converter->tables[channel] = take_row(arena, LEVELS, 1);
        job->kernels.convert[INT8](converter->widened, affine, converter->tables[channel], LEVELS);
        converter->only_shifts[channel] = only_shifts(converter->tables[channel]);
    }
}

static const uint8_t *convert_channel(const struct converter *converter, size_t channel,
                                      const void *samples, bool are_bytes, size_t count,
                                      uint8_t *elements) {
    const struct row_kernels *kernels = &converter->job->kernels;
    uint32_t dtype = converter->job->desc.dtype;
    if (dtype == UINT8)
        return samples;
    if (are_bytes && dtype == INT8) {
        const uint8_t *table = converter->tables[channel];
        if (converter->only_shifts[channel])
            kernels->add_constant(samples, table[0], elements, count);
        else
            kernels->look_up(samples, table, elements, count);
        return elements;
    }
    if (are_bytes) {
        kernels->to_floats(samples, converter->widened, count);
        samples = converter->widened;
    }
    kernels->convert[dtype](samples, &converter->affines[channel], elements, count);
    return elements;
}

void convert_row(const struct converter *converter, const void *const rgb[3], bool are_bytes,
                 size_t count, uint8_t *const into[3], const uint8_t *out[3]) {
    bool reversed = converter->job->desc.output_format == BGR;
    for (size_t channel = 0; channel < converter->job->channels; channel++) {
        size_t place = reversed ? 2 - channel : channel;
        out[place] =
            convert_channel(converter, channel, rgb[channel], are_bytes, count, into[place]);
    }
}

void convert_padding(const struct converter *converter, struct arena *arena,
                     const uint8_t *out[3]) {
    const struct evfw_preproc_desc *desc = &converter->job->desc;
    const void *rgb[3];
    for (size_t channel = 0; channel < 3; channel++)
        rgb[channel] = memset(take_row(arena, desc->canvas_width, 1), desc->padding[channel],
                              desc->canvas_width);
    convert_row(converter, rgb, true, desc->canvas_width, converter->elements, out);
}
