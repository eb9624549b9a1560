/* A validated Preproc request. */
#pragma once

#include "common/operation.h"
#include "descriptor.h"
#include "rows.h"

struct source_plane {
    const uint8_t *memory;
    size_t row_pitch, frame_pitch, row_bytes;
    unsigned pixel_bytes;
    unsigned x_shift, y_shift; /* 1 where chroma is subsampled */
};

struct preproc_job {
    struct evfw_preproc_desc desc; /* our own copy */
    struct source_plane planes[3];
    unsigned plane_count;
    uint8_t *output;
    size_t slot_bytes;
    unsigned channels, element_bytes; /* of the output */
    struct row_kernels kernels;
    uint32_t parts; /* tasks for each slot */
};

/* Copies and validates the descriptor, and fills in all but `kernels` and `parts`. */
evfw_refusal preproc_validate(const struct evfw_port *port, const void *descriptor,
                              struct preproc_job *job);

static inline bool is_yuv(const struct preproc_job *job) {
    return job->plane_count > 1;
}
