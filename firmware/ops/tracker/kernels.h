/* Tracker's loops over pixels. All are in integers, so the order of a sum does not matter. */
#pragma once

#include "common/tier.h"
#include "descriptor.h"

enum {
    SUBPIXEL_BITS = 7,
    SUBPIXELS = 1 << SUBPIXEL_BITS, /* in a pixel; and a sample has as many steps to a grey level */
    GRADIENT_SHIFT = 6,             /* leaves quarters of a grey level for each pixel */
    WINDOW_MAX_SIDE = 2 * TRACKER_MAX_WINDOW_HALF + 1,
    STRIP_MAX_COLUMNS = 16,
    GRADIENT_PITCH = 2 * STRIP_MAX_COLUMNS,
    SAMPLE_PITCH = 3 * STRIP_MAX_COLUMNS,
};

/* The pixels under a square of samples: one more row and column than it has. Kernels may read
 * STRIP_MAX_COLUMNS - 1 bytes past the end of each row, and ignore them. */
struct patch {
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
    void (*halve_down)(const uint16_t *const sums[5], size_t width, uint8_t *row);

    /* Fills a window's samples from a patch of `side` + 2 each way. */
    void (*sample)(struct window *window, size_t side, const struct patch *patch);
    /* Fills its gradients, with zero outside `view`. */
    struct texture (*describe)(struct window *window, size_t side, struct view view);
    struct projection (*project)(const struct window *window, size_t side,
                                 const struct patch *patch);
};

EVFW_DECLARE_BASE_TIERS(const struct tracker_kernels, tracker_kernels);
