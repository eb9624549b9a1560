#pragma once

#include "common/tier.h"

/* The NaN of every tier. The one that x86 makes of 0 * infinity has the other sign. */
#define SIMOR_NAN __builtin_nanf("")
#define SIMOR_MAX_MILLIMETRES 65535.0f

/* One row of each port, and the calibration as that row needs it. */
struct simor_row {
    const uint8_t *y, *u, *v;
    const uint16_t *disparity;
    uint8_t *rgb;
    uint16_t *depth;
    float *xyz;
    size_t width;
    float bf_times_32, inverse_f, cx;
    float below_centre; /* row - cy */
    float *z;           /* scratch, for a row */
};

typedef void simor_row_fn(const struct simor_row *row);

EVFW_BASE_TIERS(simor_row_fn, simor_row);
