#pragma once

#include "common/tensor/descriptor.h"

enum rounding {
    ROUND_NEAREST_EVEN,
    ROUND_TOWARD_ZERO,
    ROUND_TOWARD_POSITIVE,
    ROUND_TOWARD_NEGATIVE,
    ROUNDINGS,
};

/* Shared by the nine transforms. The two types choose the conversion. */
struct evfw_transform_desc {
    struct evfw_header header;
    struct evfw_tensor input;
    struct evfw_tensor output;
    uint32_t shape[TENSOR_AXES];
    float factor; /* multiplies a float before it becomes int8, and an int8 as it becomes a float */
    int32_t zero_point;
    uint32_t rounding;
    int32_t fill; /* of the output's unused channels */
    uint32_t reserved;
};

_Static_assert(offsetof(struct evfw_transform_desc, input) == 112, "a relocation patches this");
_Static_assert(sizeof(struct evfw_transform_desc) == 328, "the wire has no padding");
