/* Tracker's parts: its loops over pixels, building the pyramids, and following a point down them.
 * The loops are all in integers, so the order of a sum does not matter. */
#pragma once

#include "common/arena.h"
#include "common/tier.h"
#include "descriptor.h"

enum {
    SUBPIXEL_BITS = 7,
    SUBPIXELS = 1 << SUBPIXEL_BITS, /* in a pixel; and a sample has as many steps to a gray level */
    GRADIENT_SHIFT = 6,             /* leaves quarters of a gray level for each pixel */
    WINDOW_MAX_SIDE = 2 * TRACKER_MAX_WINDOW_HALF + 1,
    STRIP_MAX_COLUMNS = 16,
    GRADIENT_PITCH = 2 * STRIP_MAX_COLUMNS,
    SAMPLE_PITCH = 3 * STRIP_MAX_COLUMNS,
};

static inline int32_t clamp_index(int32_t value, int32_t least, int32_t greatest) {
    return value < least ? least : value > greatest ? greatest : value;
}

/* The pixels under a square of samples: one more row and column than it has. Kernels may read
 * STRIP_MAX_COLUMNS - 1 bytes past the end of each row, and ignore them. */
struct pixel_patch {
    const uint8_t *pixels;
    size_t pitch;
    int32_t right, down; /* of the samples from their pixels: 0..SUBPIXELS-1 */
};

/* What surrounds a point in the previous image. */
struct window {
    int16_t along_x[WINDOW_MAX_SIDE][GRADIENT_PITCH], along_y[WINDOW_MAX_SIDE][GRADIENT_PITCH];
    int16_t samples[WINDOW_MAX_SIDE + 2][SAMPLE_PITCH]; /* with a border of one */
};

/* The samples of a window that count. `right` and `bottom` are one past the last. */
struct view {
    int32_t left, top, right, bottom;
};

/* Sums over a window: of samples times each gradient, and of the gradients' products. */
struct projection {
    int64_t x, y;
};

struct texture {
    int64_t xx, xy, yy;
    struct projection own;
};

struct tracker_kernels {
    /* Filters a row of `width` pixels, and keeps every other sum. */
    void (*halve_across)(const uint8_t *row, size_t width, uint16_t *sums);
    void (*halve_down)(const uint16_t *const sums[3], size_t width, uint8_t *row);

    /* Fills a window's samples from a patch of `side` + 2 each way. */
    void (*sample)(struct window *window, size_t side, const struct pixel_patch *patch);
    /* Fills its gradients, with zero outside `view`. */
    struct texture (*describe)(struct window *window, size_t side, struct view view);
    struct projection (*project)(const struct window *window, size_t side,
                                 const struct pixel_patch *patch);
};

EVFW_BASE_TIERS(const struct tracker_kernels, tracker_kernels);

enum frame { PREVIOUS, CURRENT, FRAMES };

struct level {
    const uint8_t *frames[FRAMES]; /* each holds every image of the batch */
    int32_t width, height;
};

/* A batch's pairs of images at each size. */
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

/* Sizes every level from level 0, and returns the bytes of workspace that they need. */
uint64_t pyramid_plan(struct pyramid *pyramid);

void pyramid_build(struct pyramid *pyramid, uint8_t *workspace, const struct evfw_port *port,
                   const struct tracker_kernels *kernels);

enum { PADDED_ROWS = WINDOW_MAX_SIDE + 3, PADDED_PITCH = 64 };

struct point {
    float x, y;
};

struct search {
    const struct tracker_kernels *kernels;
    struct pyramid pyramid;
    int32_t window_half;
    uint32_t max_iterations;
    float least_texture; /* what both eigenvalues of level 0's window must exceed */
    float error_threshold;
    bool measures_error, requires_convergence;
};

struct search_scratch {
    struct window window;
    struct window found; /* only its samples, which are of the current image */
    uint8_t padded[PADDED_ROWS][PADDED_PITCH]; /* a patch that crosses its image's edge */
};

/* Moves `point`, which may hold any bits, unless it is lost. Sets `error` if it is measured. */
bool follow_point(const struct search *search, size_t image, struct point *point, float *error,
                  struct search_scratch *scratch);
