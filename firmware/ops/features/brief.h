/* BRIEF: 256 comparisons between pixels around a corner. */
#pragma once

#include <stdint.h>

enum { BRIEF_BITS = 256, BRIEF_BYTES = BRIEF_BITS / 8 };

struct brief_pattern {
    int16_t offsets[BRIEF_BITS][2]; /* of each bit's two pixels, from the corner's */
};

void brief_plan(struct brief_pattern *pattern, uint32_t width);

void brief_describe(const struct brief_pattern *pattern, const uint8_t *centre,
                    uint8_t descriptor[BRIEF_BYTES]);
