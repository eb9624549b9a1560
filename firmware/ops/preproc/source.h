/* One crop's rows, as R, G and B samples. */
#pragma once

#include "resampler.h"
#include "sampler.h"

enum { LOCATED_ROWS = 32 };

struct source {
    const struct preproc_job *job;
    bool antialiases;
    struct crop_geometry geometry, chroma;
    union {
        struct sampler samplers[3];
        struct resampler resamplers[3];
    };
    struct source_rows *located; /* for the samplers: the indices in `located_range` */
    struct index_range located_range;
    int32_t end; /* of the indices that will be asked for */
    uint8_t *converted[3];
};

/* `rows` are the destination indices that will be asked for, in order. It may use up the arena. */
void source_start(struct source *source, const struct preproc_job *job, uint32_t frame,
                  const struct axis *across, const struct axis *down, struct index_range rows,
                  struct arena *arena);

static inline bool source_gives_bytes(const struct source *source) {
    return source->antialiases || sampler_gives_bytes(&source->samplers[0]);
}

/* The samples last until the next call. */
void source_row(struct source *source, int32_t index, const void *rgb[3]);
