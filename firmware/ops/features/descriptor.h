/* Fast and FastBrief. The span of an output that a job does not have is empty. */
#pragma once

#include "evfw/wire.h"

enum {
    FEATURES_FAST_BORDER = 3,
    FEATURES_FAST_MAX_SIDE = 4096,
    FEATURES_BRIEF_BORDER = 15,
    FEATURES_BRIEF_MAX_SIDE = 2048,
    FEATURES_MAX_CAPACITY = 65536,
    FEATURES_MAX_GRID_SIDE = 4096,
};

enum feature_encoding { FEATURES_SEPARATE, FEATURES_PACKED };

struct evfw_features_desc {
    struct evfw_header header;
    struct evfw_span image;
    struct evfw_span points, scores, count; /* separate */
    struct evfw_span features;              /* packed */
    struct evfw_span descriptors;
    struct evfw_span workspace; /* `capacity` corners for each worker, whatever the batch */
    uint32_t images, width, height;
    uint32_t capacity;
    uint32_t threshold;
    uint32_t encoding;
    uint32_t grid_columns, grid_rows; /* both 0: the first corners in raster order */
    uint32_t minimum_distance;
    uint32_t zero;
};

_Static_assert(offsetof(struct evfw_features_desc, image) == 112, "a relocation patches this");
_Static_assert(sizeof(struct evfw_features_desc) == 264, "the wire has no padding");
