/* One of a network's outputs, [H, W, C], as part of an operation's descriptor. */
#pragma once

#include "common/tensor/descriptor.h"

struct evfw_head_tensor {
    struct evfw_tensor tensor;
    uint32_t height, width, channels;
    float scale; /* with zero_point, for int8 only */
    int32_t zero_point;
    uint32_t reserved;
};

_Static_assert(sizeof(struct evfw_head_tensor) == 104, "the wire has no padding");
