/* The loop that each tier supplies. Every corner is a position that was searched, and none comes
 * twice, so a host that rewrites the image can only change which they are and their scores. */
#pragma once

#include "common/tier.h"
#include "selection.h"

/* Rows `top` to `end` - 1 of an image, without `border` pixels at either side. */
struct band {
    const uint8_t *image;
    uint32_t width, height;
    uint32_t top, end, border;
    uint8_t threshold;
};

/* Offers the band's corners in raster order, for as long as the selection wants them. A candidate
 * just outside the band suppresses as any other does. */
typedef void detect_band_fn(const struct band *band, struct selection *selection,
                            struct arena arena);

EVFW_DECLARE_BASE_TIERS(detect_band_fn, detect_band);
