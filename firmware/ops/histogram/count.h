#pragma once

#include "common/tier.h"

enum { HISTOGRAM_BINS = 256 };

/* Adds the pixels to `counts`. Any value is a safe index, so a host that rewrites the pixels can
 * change the counts and nothing else. */
typedef void histogram_count_fn(const uint8_t *pixels, size_t count, uint32_t *counts,
                                void *scratch);

EVFW_ALL_TIERS(histogram_count_fn, histogram_count);

histogram_count_fn EVFW_TIERED(histogram_count_sampled); /* AVX2 */
histogram_count_fn histogram_count_sliced;               /* AVX-512 with VBMI2 */
