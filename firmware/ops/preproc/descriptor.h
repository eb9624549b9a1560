#pragma once

#include "evfw/wire.h"

enum {
    PREPROC_MAX_SIDE = 4096,
    PREPROC_MAX_ORIGIN = 8192,
    PREPROC_MAX_CLIPPED = 1 << 21, /* a clipped destination's sides and origin; FP32 has room */
    PREPROC_MAX_CROPS = 50,
    PREPROC_MAX_BOX_TAPS = 8,
};

enum preproc_format { GRAY, RGB, BGR, NV12, I420, NV16, FORMAT_COUNT };
enum preproc_interpolation {
    IDENTITY,
    NEAREST,
    BILINEAR,
    BICUBIC,
    BOX_AVERAGE,
    BILINEAR_ANTIALIAS,
    BICUBIC_ANTIALIAS,
    INTERPOLATION_COUNT
};
enum preproc_matrix { BT601_FULL, BT709_FULL, BT601_LIMITED, BT709_LIMITED, MATRIX_COUNT };
enum preproc_dtype { UINT8, INT8, BFLOAT16, FLOAT16, FLOAT32, DTYPE_COUNT };
enum preproc_layout { CONTIGUOUS, PLANAR, TILED_COMPACT, TILED_PAD_TO_16, LAYOUT_COUNT };

struct evfw_preproc_plane {
    struct evfw_span span;
    uint32_t row_pitch;
    uint32_t frame_pitch;
};

struct evfw_preproc_rect {
    int32_t x, y, width, height;
};

struct evfw_preproc_crop {
    uint32_t frame; /* in an ROI list */
    struct evfw_preproc_rect source;
    struct evfw_preproc_rect destination;
};

struct evfw_preproc_desc {
    struct evfw_header header;
    struct evfw_preproc_plane planes[3];
    struct evfw_span output;
    uint32_t input_format;
    uint32_t output_format; /* GRAY, RGB or BGR */
    uint32_t interpolation;
    uint32_t color_matrix;
    uint32_t dtype;
    uint32_t layout;
    uint32_t frames, source_width, source_height;
    uint32_t slots, canvas_width, canvas_height;
    uint32_t tile_width, tile_height;
    float offset[3]; /* R, G, B, as are multiplier and padding */
    float multiplier[3];
    float quantization_multiplier;
    int32_t zero_point;
    uint8_t padding[3];
    uint8_t is_roi_list; /* if not, frame n goes to slot n through the one crop */
    uint16_t crop_count;
    uint16_t clip_destination;
    struct evfw_preproc_crop crops[PREPROC_MAX_CROPS];
};

_Static_assert(offsetof(struct evfw_preproc_desc, planes) == 112, "relocations patch these");
_Static_assert(offsetof(struct evfw_preproc_desc, output) == 184, "a relocation patches this");
_Static_assert(sizeof(struct evfw_preproc_desc) == 2096, "the wire has no padding");
