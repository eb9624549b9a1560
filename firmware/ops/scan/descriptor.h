#pragma once

#include "common/column/descriptor.h"

struct evfw_scan_desc {
    struct evfw_header header;
    struct evfw_span output;
    uint32_t inclusive;
    uint32_t zero;
    struct evfw_columns columns; /* integers, with no mask */
};

_Static_assert(offsetof(struct evfw_scan_desc, output) == 112, "a relocation patches this");
_Static_assert(sizeof(struct evfw_scan_desc) == 1176, "the wire has no padding");
