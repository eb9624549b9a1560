#pragma once

#include "kernels.h"

/* Moves elements between any two grids without changing them: with `narrow` if there is one, and
 * otherwise one at a time. */
void transform_copy(const struct grid *from, const struct grid *to, struct extent extent,
                    size_t itemsize, narrow_fn *narrow, uint8_t fill, struct sweeps sweeps);
