#pragma once

#include "common/tier.h"

enum { HISTOGRAM_BINS = 256 };

/* Adds the pixels to `counts`. Each pixel is read once, so a host that rewrites them can change
 * the counts and nothing else. */
typedef void histogram_count_fn(const uint8_t *pixels, size_t count, uint32_t *counts,
                                void *scratch);

EVFW_ALL_TIERS(histogram_count_fn, histogram_count);

histogram_count_fn histogram_count_sliced; /* AVX-512 with VBMI2 */
