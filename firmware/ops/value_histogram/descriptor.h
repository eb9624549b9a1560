#pragma once

#include "common/column/descriptor.h"

enum {
    VALUE_HISTOGRAM_MAX_BINS = (1 << 30) - 1,
    VALUE_HISTOGRAM_MAX_LITERAL_EDGES = 257,
    VALUE_HISTOGRAM_MAX_LOCAL_BINS = 65536, /* the most whose counters and edges fit in scratch */
};

enum bins_source {
    BINS_AUTO_DOMAIN,
    BINS_LITERAL_DOMAIN,
    BINS_LITERAL_EDGES,
    BINS_PORT_DOMAIN,
    BINS_PORT_EDGES,
    BINS_SOURCE_COUNT
};

struct evfw_value_histogram_desc {
    struct evfw_header header;
    struct evfw_span bounds; /* the domain or the edges, if they are on a port */
    struct evfw_span counts;
    struct evfw_span workspace; /* counts for each worker but the first, if the bins are local */
    uint32_t source;
    uint32_t bins;
    uint32_t literals[VALUE_HISTOGRAM_MAX_LITERAL_EDGES]; /* bits of the column's type */
    uint32_t zero;
    struct evfw_columns columns;
};

_Static_assert(offsetof(struct evfw_value_histogram_desc, bounds) == 112,
               "a relocation patches this");
_Static_assert(sizeof(struct evfw_value_histogram_desc) == 2240, "the wire has no padding");
