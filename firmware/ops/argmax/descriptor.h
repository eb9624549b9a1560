#pragma once

#include "common/tensor/descriptor.h"

struct evfw_argmax_desc {
    struct evfw_header header;
    struct evfw_tensor input;
    struct evfw_span indices;
    uint32_t shape[TENSOR_AXES];
    uint32_t index_strides[TENSOR_AXES]; /* in bytes; the reduced axis has none */
    uint32_t axis;                       /* of `shape` */
    uint32_t reserved;
};

_Static_assert(offsetof(struct evfw_argmax_desc, input) == 112, "a relocation patches this");
_Static_assert(offsetof(struct evfw_argmax_desc, indices) == 192, "a relocation patches this");
_Static_assert(sizeof(struct evfw_argmax_desc) == 288, "the wire has no padding");
