/* The loop that each tier supplies. Every corner is a position that was searched, and none comes
 * twice, so a host that rewrites the image can only change which they are and their scores. */
#pragma once

#include "features/corner.h"
#include "tier.h"

/* Lists the corners of row `y` from left to right, leaving out `border` pixels at either end, and
 * returns how many there are. */
typedef uint32_t detect_row_fn(const uint8_t *image, uint32_t width, uint32_t y, uint32_t border,
                               uint8_t threshold, corner *corners);

EVFW_DECLARE_BASE_TIERS(detect_row_fn, detect_row);
