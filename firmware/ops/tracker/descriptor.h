#pragma once

#include "evfw/wire.h"

enum {
    TRACKER_MIN_SIDE = 7,
    TRACKER_MAX_SIDE = 4096,
    TRACKER_MAX_CAPACITY = 65536,
    TRACKER_MAX_WINDOW_HALF = 15,
    TRACKER_MAX_ITERATIONS = 1000,
    TRACKER_MAX_PYRAMID_LEVELS = 4,
    TRACKER_MAX_ERROR = 255,
};

struct evfw_tracker_desc {
    struct evfw_header header;
    struct evfw_span previous;
    struct evfw_span current;
    struct evfw_span seeds;
    struct evfw_span count;
    struct evfw_span prior_status; /* empty unless `has_prior_status` */
    struct evfw_span points;
    struct evfw_span status;
    struct evfw_span errors;    /* empty unless `has_errors` */
    struct evfw_span workspace; /* each level above 0: every previous image, then every current */
    uint32_t images;
    uint32_t width;
    uint32_t height;
    uint32_t capacity;
    uint32_t window_half;
    uint32_t max_iterations;
    uint32_t pyramid_levels;
    uint16_t has_float_seeds;
    uint16_t has_prior_status;
    float error_threshold; /* TRACKER_MAX_ERROR loses no point */
    float min_eig_threshold;
    uint32_t has_errors;
    uint32_t requires_convergence;
};

_Static_assert(offsetof(struct evfw_tracker_desc, previous) == 112, "a relocation patches this");
_Static_assert(sizeof(struct evfw_tracker_desc) == 304, "the wire has no padding");
