/* Term k of a sum goes to lane k % SUM_LANES, so that vectors and plain C round alike. */
#pragma once

enum { SUM_LANES = 8 };

static inline float join_lanes(const float s[SUM_LANES]) {
    return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}
