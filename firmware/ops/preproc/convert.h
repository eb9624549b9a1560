/* Turns a row of R, G, B samples into the output's elements, in the output's channel order. */
#pragma once

#include "common/arena.h"
#include "job.h"

struct converter {
    const struct preproc_job *job;
    struct affine affines[3];
    uint8_t *tables[3];  /* INT8: the result for each whole level */
    bool only_shifts[3]; /* the table adds a constant, as the usual quantization of pixels does */
    float *widened;
    uint8_t *elements[3]; /* rows in scratch for the results */
};

void converter_start(struct converter *converter, const struct preproc_job *job,
                     struct arena *arena);

/* The elements go to the rows `into`, unless the samples serve as they are. `out` says which. */
void convert_row(const struct converter *converter, const void *const rgb[3], bool are_bytes,
                 size_t count, uint8_t *const into[3], const uint8_t *out[3]);

/* A canvas-wide row of the padding colour. */
void convert_padding(const struct converter *converter, struct arena *arena, const uint8_t *out[3]);
