#pragma once

#include "common/column/descriptor.h"

enum reduce_kind { REDUCE_SUM, REDUCE_MIN, REDUCE_MAX, REDUCE_EXTENT, REDUCE_KIND_COUNT };

struct evfw_reduce_desc {
    struct evfw_header header;
    struct evfw_span output;
    uint32_t kind;
    uint32_t zero;
    struct evfw_columns columns;
};

_Static_assert(offsetof(struct evfw_reduce_desc, output) == 112, "a relocation patches this");
_Static_assert(sizeof(struct evfw_reduce_desc) == 1176, "the wire has no padding");
