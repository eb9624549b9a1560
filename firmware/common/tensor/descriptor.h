/* A tensor of any layout, as part of an operation's descriptor. The operation gives its shape. */
#pragma once

#include "evfw/wire.h"

/* Every shape has five outer axes, then these four. An axis that the tensor lacks has extent 1. */
enum { AXIS_D = 5, AXIS_H, AXIS_W, AXIS_C, TENSOR_AXES, TENSOR_ROLES = TENSOR_AXES - AXIS_D };

enum tensor_type {
    TENSOR_UINT8,
    TENSOR_INT8,
    TENSOR_BFLOAT16,
    TENSOR_FLOAT16,
    TENSOR_FLOAT32,
    TENSOR_TYPES,
};

enum tensor_storage {
    TENSOR_LINEAR,
    TENSOR_COMPACT, /* MlaTiled */
    TENSOR_PADDED,  /* MlaTiled, with PadTo16 */
    TENSOR_BLOCKED, /* MlaCBlocked */
    TENSOR_STORAGES,
};

struct evfw_tensor {
    struct evfw_span span;
    uint32_t type;
    uint32_t storage;
    uint32_t tile[TENSOR_ROLES];   /* D, H, W, C; not for linear storage */
    uint32_t strides[TENSOR_AXES]; /* in bytes; for linear storage only */
    uint32_t reserved;
};

_Static_assert(sizeof(struct evfw_tensor) == 80, "the wire has no padding");
