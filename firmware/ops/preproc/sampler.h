/* Samples one plane of one crop, a destination row at a time. */
#pragma once

#include "preproc/gather.h"

/* What the next step needs of a sample. One that is a whole number always comes as a byte. */
enum sample_form { WITH_FRACTION, TRUNCATED, ROUNDED };

struct crop_geometry {
    enum method method;
    struct axis across, down;
    struct columns columns;
};

/* A source row's taps. Enlarging, and subsampled chroma, use a row several times running. */
struct cached_row {
    int32_t row;
    uint8_t *taps[3];
    float *lerped[3];
};

struct sampler {
    const struct row_kernels *kernels;
    const struct crop_geometry *geometry;
    const struct source_plane *plane;
    const uint8_t *frame;
    unsigned channels;
    uint8_t padding[3];
    enum sample_form form;
    struct gather_program program;
    int32_t cache_size;
    struct cached_row cache[4], outside_row;
    int32_t *sums;
    float *floats[3];
    uint8_t *bytes[3];
};

void sampler_start(struct sampler *sampler, const struct preproc_job *job, size_t plane,
                   uint32_t frame, const struct crop_geometry *geometry, struct arena *arena);

static inline bool sampler_gives_bytes(const struct sampler *sampler) {
    return sampler->form != WITH_FRACTION || sampler->geometry->method == PICK;
}

/* Points `out` at each channel of destination row `index`, in the plane's own order. They last
 * until the next call. */
void sampler_row(struct sampler *sampler, int32_t index, const void **out);
