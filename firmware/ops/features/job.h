#pragma once

#include "brief.h"
#include "common/operation.h"
#include "detect.h"

/* Where one kind of int32 result goes, in either encoding. Steps are in elements. */
struct feature_field {
    int32_t *first;
    size_t image_step, slot_step;
};

/* A descriptor that has been validated and bound. */
struct features_job {
    struct evfw_features_desc desc;
    detect_band_fn *detect_band;
    uint32_t border;
    const uint8_t *images;
    struct feature_field points, scores, count;
    uint8_t *descriptors; /* NULL for Fast */
    struct brief_pattern pattern;
    corner *workspace;
};

void find_features(const struct evfw_port *port, const struct features_job *job);
