#pragma once

#include "common/head/descriptor.h"

enum {
    SUPERPOINT_CELL = 8, /* pixels along a cell's side */
    SUPERPOINT_LOGITS = 65,
    SUPERPOINT_MAX_CELLS = 512, /* along a side */
    SUPERPOINT_MAX_DEPTH = 4096,
    SUPERPOINT_MAX_CAPACITY = 65536,
    SUPERPOINT_MAX_NMS_RADIUS = 32,
    SUPERPOINT_MAX_BORDER = 2048,
    SUPERPOINT_CELL_BYTES = 280, /* of the workspace */
    SUPERPOINT_SLOT_BYTES = 4,
};

enum superpoint_profile { SUPERPOINT_LIGHTGLUE_V1, SUPERPOINT_MAGICLEAP_DEMO_V1 };

struct evfw_super_point_desc {
    struct evfw_header header;
    struct evfw_head_tensor logits;
    struct evfw_head_tensor coarse; /* a descriptor for each cell */
    struct evfw_span points;
    struct evfw_span scores;
    struct evfw_span descriptors;
    struct evfw_span count;
    struct evfw_span workspace;
    uint32_t profile;
    uint32_t descriptor_type; /* an enum tensor_type */
    uint32_t capacity;
    uint32_t nms_radius;
    uint32_t border;
    float threshold;
};

_Static_assert(offsetof(struct evfw_super_point_desc, logits) == 112, "a relocation patches this");
_Static_assert(sizeof(struct evfw_super_point_desc) == 424, "the wire has no padding");
