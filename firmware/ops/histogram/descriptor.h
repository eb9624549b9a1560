#pragma once

#include "evfw/wire.h"

struct evfw_histogram_desc {
    struct evfw_header header;
    struct evfw_span image;
    struct evfw_span counts;
    struct evfw_span workspace; /* four partial histograms for each image */
    uint32_t images;
    uint32_t pixels; /* in each image */
};

_Static_assert(offsetof(struct evfw_histogram_desc, image) == 112, "a relocation patches this");
_Static_assert(sizeof(struct evfw_histogram_desc) == 168, "the wire has no padding");
