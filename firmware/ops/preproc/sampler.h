/* Samples one plane of one crop, a destination row at a time. */
#pragma once

#include "box.h"

/* What the next step needs of a sample. One that is a whole number always comes as a byte. */
enum sample_form { WITH_FRACTION, TRUNCATED, ROUNDED };

struct crop_geometry {
    enum method method;
    struct axis across, down;
    struct crop_columns columns;
};

/* The frame rows that one destination row reads. They are found once, for all planes. */
struct source_rows {
    struct taps taps;
    int32_t rows[PREPROC_MAX_BOX_TAPS]; /* or OUTSIDE. MEAN and LERP always have two. */
    int32_t now, next;                  /* roughly, where this sample is and the next will be */
    float fraction;                     /* LERP */
};

/* For `count` destination rows from `first`. Each takes a long chain of steps, which the CPU can
 * overlap only with another row's. */
void locate_rows(struct source_rows *located, const struct crop_geometry *geometry, int32_t first,
                 int32_t count);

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
    bool is_direct; /* the kernels read the source themselves, by `groups` */
    union {
        struct gather_program program;
        struct group_program groups;
        struct box box;
    };
    size_t ahead; /* from a row to the one that takes its place in the next sample */
    int32_t cache_size;
    struct cached_row cache[4], outside_row;
    float *floats[3];
    uint8_t *bytes[3];
};

void sampler_start(struct sampler *sampler, const struct preproc_job *job, size_t plane,
                   uint32_t frame, const struct crop_geometry *geometry, struct arena *arena);

static inline bool sampler_gives_bytes(const struct sampler *sampler) {
    return sampler->form != WITH_FRACTION || sampler->geometry->method == PICK;
}

/* Points `out` at each channel of a destination row, in the plane's own order. They last
 * until the next call. */
void sampler_row(struct sampler *sampler, const struct source_rows *rows, const void **out);
