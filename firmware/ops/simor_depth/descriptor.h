#pragma once

#include "evfw/wire.h"

enum { SIMOR_MIN_SIDE = 8, SIMOR_MAX_WIDTH = 2048, SIMOR_MAX_HEIGHT = 1536 };

struct evfw_simor_depth_desc {
    struct evfw_header header;
    struct evfw_span y, u, v, disparity, bf, projection;
    struct evfw_span rgb, depth, xyz;
    uint32_t width, height;
};

_Static_assert(offsetof(struct evfw_simor_depth_desc, y) == 112, "a relocation patches this");
_Static_assert(sizeof(struct evfw_simor_depth_desc) == 264, "the wire has no padding");
