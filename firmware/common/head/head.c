#include "read.h"

evfw_refusal head_open(struct head *head, const struct evfw_head_tensor *desc) {
    const uint32_t shape[TENSOR_AXES] = {
        1, 1, 1, 1, 1, 1, desc->height, desc->width, desc->channels};
    if (!desc->height || !desc->width || !desc->channels)
        return "head: height, width and channels must be positive";
    evfw_refusal refusal = tensor_open(&head->tensor, &desc->tensor, shape);
    if (refusal)
        return refusal;
    const struct tensor *tensor = &head->tensor;
    if (tensor->type == TENSOR_UINT8 || tensor->type == TENSOR_FLOAT16)
        return "head.type: must be int8, bfloat16 or float32";
    if (tensor->storage == TENSOR_LINEAR && tensor->strides[AXIS_C] != tensor->itemsize)
        return "head.strides: channels must be adjacent";
    if (tensor->type == TENSOR_INT8 && !(desc->scale > 0 && desc->scale <= FLT_MAX))
        return "head.scale: must be positive and finite";
    head->scale = desc->scale;
    head->zero_point = (float)desc->zero_point;
    return NULL;
}

/* Reads whole blocks to the end of a tile, in which they are evenly spaced. Returns how many
 * channels that was. */
static uint32_t read_blocks(const struct head *head, uint32_t y, uint32_t first, uint32_t count,
                            const struct patch *patch, float *restrict values) {
    const uint32_t tile_channels = head->tensor.tile[AXIS_C - AXIS_D];
    const size_t step = block_step_of(head, y, patch);
    const uint32_t blocks = evfw_min(count, tile_channels - first % tile_channels) / MLA_LANES;
    for (uint32_t block = 0; block < blocks; block++)
        read_run(head, patch->grid.memory + block * step, patch->grid.plane, 0, MLA_LANES,
                 values + block * MLA_LANES);
    return blocks * MLA_LANES;
}

void head_read(const struct head *head, uint32_t y, uint32_t x, uint32_t first, uint32_t count,
               float *restrict values) {
    for (uint32_t done = 0; done < count;) {
        struct patch patch;
        head_patch(head, y, x, first + done, &patch);
        const uint32_t run = evfw_min(count - done, patch.left.channels);
        if (head->tensor.storage == TENSOR_BLOCKED && run == MLA_LANES)
            done += read_blocks(head, y, first + done, count - done, &patch, values + done);
        else {
            read_run(head, patch.grid.memory, patch.grid.plane, 0, run, values + done);
            done += run;
        }
    }
}

void head_read_across(const struct head *head, uint32_t y, uint32_t first, uint32_t channel,
                      uint32_t count, float *restrict values) {
    for (uint32_t done = 0; done < count;) {
        struct patch patch;
        head_patch(head, y, first + done, channel, &patch);
        const uint32_t run = evfw_min(count - done, patch.left.pixels);
        read_run(head, patch.grid.memory, patch.grid.plane, patch.grid.pixel_step, run,
                 values + done);
        done += run;
    }
}
