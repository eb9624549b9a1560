/* BoxDecode. The host turns a profile into a coding, and into where each value lies. */
#pragma once

#include "common/head/descriptor.h"

enum {
    BOX_MAX_LEVELS = 6,
    BOX_MAX_HEADS = 3 * BOX_MAX_LEVELS + 1,
    BOX_MAX_CELL_ANCHORS = 16,
    BOX_MAX_ANCHORS = 1 << 23,
    BOX_MAX_CLASSES = 8192,
    BOX_MAX_CAPACITY = 65536,
    BOX_MAX_SIDE = 32768, /* two areas then add up within 32 bits */
    BOX_BINS = 16,
    BOX_KEYPOINTS = 17,
    BOX_MASK_SIDE = 160,
    BOX_MASK_CHANNELS = 32,
    BOX_MAX_BASIS_SIDE = 8192,
    /* The workspace: a context, then these for each possible candidate, each slot and each class,
     * and a byte a cell. */
    BOX_CONTEXT_BYTES = 16384,
    BOX_CANDIDATE_BYTES = 8,
    BOX_KEPT_BYTES = 192,
    BOX_CLASS_BYTES = 8,
};

/* What an anchor's box values mean. */
enum box_coding {
    CODING_BINS,
    CODING_DISTANCES,
    CODING_YOLOV5,
    CODING_YOLOX,
    CODING_CORNERS,
    CODING_CENTRES,
    CODING_DELTAS,
    CODING_PROPOSALS, /* deltas too; also ranked and suppressed by level, and not rounded */
    CODING_PEAKS,
    CODINGS
};

enum box_activation { ACTIVATION_IDENTITY, ACTIVATION_SIGMOID, ACTIVATION_SOFTMAX, ACTIVATIONS };
enum box_background { BACKGROUND_NONE, BACKGROUND_FIRST, BACKGROUND_LAST, BACKGROUNDS };
enum box_extra {
    EXTRA_NONE,
    EXTRA_DOUBLED_POSE,
    EXTRA_CENTRED_POSE,
    EXTRA_MASKS,
    EXTRA_DECODED_POSE, /* pixels and probabilities */
    EXTRAS
};

/* Value k of anchor a is channel `first + a * anchor_step + k * step` of a head. */
struct evfw_box_field {
    uint32_t head, first, anchor_step, step;
};

struct evfw_box_level {
    struct evfw_box_field boxes, scores, objectness, offset, label, extra;
    uint32_t anchors; /* in a cell */
    float strides[2];
    float sizes[BOX_MAX_CELL_ANCHORS][2];
};

/* From the model's input to the image, along x or y. */
struct evfw_box_axis {
    float model_side;
    float destination, destination_side, source, source_side;
    uint32_t image_side;
};

struct evfw_box_decode_desc {
    struct evfw_header header;
    struct evfw_span boxes, scores, classes, count;
    struct evfw_span extra; /* pose, masks or levels; or empty */
    struct evfw_span workspace;
    struct evfw_head_tensor heads[BOX_MAX_HEADS];
    struct evfw_box_level levels[BOX_MAX_LEVELS];
    struct evfw_box_axis axes[2];
    uint32_t head_count, level_count;
    uint32_t basis; /* which head, for masks */
    uint32_t coding, activation, background, extra_kind;
    uint32_t has_objectness;
    uint32_t is_activation_assumed; /* so it gives way to heads that hold probabilities */
    uint32_t is_normalised;         /* box values are in 0..1 */
    uint32_t clips_before_nms;      /* to the destination */
    uint32_t is_y_first;
    uint32_t is_transposed;   /* a head's columns are its channels, and its channels its columns */
    uint32_t is_basis_planar; /* it is [32, H, W], and is resized to the masks */
    uint32_t is_multi_label;  /* each of an anchor's classes may be a candidate */
    uint32_t thresholds_factors; /* a score and its objectness must each pass alone, too */
    uint32_t label_count; /* if not 0, an anchor has one score, and names one of so many classes */
    uint32_t score_count; /* of an anchor, with any background */
    uint32_t capacity;
    float threshold;
    float least_raw; /* nothing less can reach the threshold; worked out here for identity */
    float iou_threshold;
    float centre_variance, size_variance;
};

_Static_assert(offsetof(struct evfw_box_decode_desc, boxes) == 112, "a relocation patches this");
_Static_assert(sizeof(struct evfw_box_decode_desc) == 3744, "the wire has no padding");
