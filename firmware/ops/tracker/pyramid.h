/* A batch's pairs of images at each size. */
#pragma once

#include "common/operation.h"
#include "kernels.h"

enum frame { PREVIOUS, CURRENT, FRAMES };

struct level {
    const uint8_t *frames[FRAMES]; /* each holds every image of the batch */
    int32_t width, height;
};

struct pyramid {
    struct level levels[TRACKER_MAX_PYRAMID_LEVELS + 1];
    uint32_t top, images;
};

static inline size_t level_pixels(const struct level *level) {
    return (size_t)level->width * level->height;
}

static inline const uint8_t *level_image(const struct level *level, enum frame frame,
                                         size_t image) {
    return level->frames[frame] + image * level_pixels(level);
}

static inline int32_t clamp_index(int32_t value, int32_t least, int32_t greatest) {
    return value < least ? least : value > greatest ? greatest : value;
}

/* Sizes every level from level 0, and returns the bytes of workspace that they need. */
uint64_t pyramid_plan(struct pyramid *pyramid);

void pyramid_build(struct pyramid *pyramid, uint8_t *workspace, const struct evfw_port *port,
                   const struct tracker_kernels *kernels);
