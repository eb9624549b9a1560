/* Reads whole cells of a head as floats. Unlike head_read, it is compiled for each tier, and looks
 * a tile up once for all its pixels and channel blocks. */
#pragma once

#include <string.h>

#include "job.h"
#include "octet.h"

static inline float from_bfloat16(uint32_t half) {
    const uint32_t bits = half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

SPECIALISED void read_channels(const struct head *head, const uint8_t *restrict bytes, size_t plane,
                               size_t count, float *restrict values) {
    if (head->tensor.type == TENSOR_FLOAT32) {
        size_t i = 0;
        for (; i + CELL <= count; i += CELL) /* a call to memcpy costs more than a cell */
            octet_store(values + i, octet_load((const float *)bytes + i));
        memcpy(values + i, bytes + i * sizeof *values, (count - i) * sizeof *values);
    } else if (head->tensor.type == TENSOR_INT8) {
        const float zero_point = head->zero_point, scale = head->scale;
        const int8_t *codes = (const int8_t *)bytes;
        size_t i = 0;
#pragma GCC unroll 2
        for (; i + CELL <= count; i += CELL) {
            const octet centred = octet_add(octet_load_codes(codes + i), octet_of(-zero_point));
            octet_store(values + i, octet_scale(centred, scale));
        }
        for (; i < count; i++)
            values[i] = head_dequantize(head, codes[i]);
    } else if (plane) {
        for (size_t i = 0; i < count; i++)
            values[i] = from_bfloat16(bytes[i] | bytes[plane + i] << 8);
    } else {
        for (size_t i = 0; i < count; i++)
            values[i] = from_bfloat16(((const uint16_t *)bytes)[i]);
    }
}

/* Reads up to `most` cells from (y, x) rightwards, `stride` floats apart. Returns how many. */
static inline uint32_t read_cells(const struct head *head, uint32_t y, uint32_t x, uint32_t most,
                                  float *values, size_t stride) {
    const struct tensor *tensor = &head->tensor;
    const uint32_t channels = tensor->shape[AXIS_C];
    const uint32_t per_tile =
        tensor->storage == TENSOR_LINEAR ? channels : tensor->tile[AXIS_C - AXIS_D];
    for (uint32_t first = 0; first < channels; first += per_tile) {
        struct patch patch;
        head_patch(head, y, x, first, &patch);
        most = evfw_min(most, patch.left.pixels);
        const struct grid *grid = &patch.grid;
        const size_t count = evfw_min(per_tile, channels - first);
        size_t blocks = 0, block_step = 0; /* the whole blocks before the last channels */
        if (tensor->storage == TENSOR_BLOCKED) {
            blocks = count / MLA_LANES;
            block_step = grid->row_step * (y % tensor->tile[AXIS_H - AXIS_D] + patch.left.rows);
        }
        for (size_t cell = 0; cell < most; cell++) {
            const uint8_t *bytes = grid_at(grid, 0, cell, 0);
            float *next = values + cell * stride + first;
            for (size_t block = 0; block < blocks; block++, next += MLA_LANES)
                read_channels(head, bytes + block * block_step, grid->plane, MLA_LANES, next);
            if (count == SUPERPOINT_LOGITS && !blocks) /* a constant count needs no tail */
                read_channels(head, bytes, grid->plane, SUPERPOINT_LOGITS, next);
            else if (count > blocks * MLA_LANES)
                read_channels(head, bytes + blocks * block_step, grid->plane,
                              count - blocks * MLA_LANES, next);
        }
    }
    return most;
}
