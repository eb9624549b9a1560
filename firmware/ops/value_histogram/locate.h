/* The loop that each tier supplies. */
#pragma once

#include "binning.h"
#include "common/tier.h"

enum { LOCATE_ROWS = 256 };

/* Finds the bins of at most LOCATE_ROWS adjacent values. `mask` may be NULL. No result exceeds
 * binning->bins, whatever the host does to the values or the edges meanwhile. */
typedef void locate_fn(const struct binning *binning, const uint32_t *values, const uint32_t *mask,
                       size_t count, uint32_t *found);
EVFW_DECLARE_TIERS(locate_fn, value_histogram_locate);
