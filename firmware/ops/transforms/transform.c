/* The nine transforms differ only in what they admit. */
#include <float.h>
#include <string.h>

#include "job.h"

#define PAIR(from, to) (1u << (TENSOR_##from * TENSOR_TYPES + TENSOR_##to))

enum { /* sets of input and output types */
       CASTS = PAIR(FLOAT32, BFLOAT16) | PAIR(BFLOAT16, FLOAT32),
       COPIES = PAIR(INT8, INT8) | PAIR(BFLOAT16, BFLOAT16),
       NARROWINGS = PAIR(BFLOAT16, BFLOAT16) | PAIR(FLOAT16, BFLOAT16) | PAIR(FLOAT32, BFLOAT16),
       WIDENINGS = PAIR(BFLOAT16, BFLOAT16) | PAIR(BFLOAT16, FLOAT32),
       QUANTS = PAIR(BFLOAT16, INT8) | PAIR(FLOAT16, INT8) | PAIR(FLOAT32, INT8),
       DEQUANTS = PAIR(INT8, BFLOAT16) | PAIR(INT8, FLOAT32),
};

enum { /* sets of storages */
       LINEAR = 1 << TENSOR_LINEAR,
       TILED = 1 << TENSOR_COMPACT | 1 << TENSOR_PADDED,
       EITHER_MLA = TILED | 1 << TENSOR_BLOCKED,
};

struct admitted {
    uint32_t types, input_storages, output_storages;
};

static evfw_refusal admit(const struct evfw_transform_desc *desc, struct admitted admitted) {
    const uint32_t types = 1u << (desc->input.type * TENSOR_TYPES + desc->output.type);
    if (!(types & admitted.types))
        return "tensor.type: not a conversion of this transform";
    if (!(admitted.input_storages >> desc->input.storage & 1) ||
        !(admitted.output_storages >> desc->output.storage & 1))
        return "tensor.storage: not a layout of this transform";
    if (types & (QUANTS | DEQUANTS) && !(desc->factor > 0 && desc->factor <= FLT_MAX))
        return "factor: must be positive and finite";
    if (types & QUANTS && (desc->zero_point < INT8_MIN || desc->zero_point > INT8_MAX))
        return "zero_point: must be -128..127";
    if (desc->rounding >= ROUNDINGS)
        return "rounding: unknown";
    if (desc->fill < INT8_MIN || desc->fill > INT8_MAX)
        return "fill: must be -128..127";
    return NULL;
}

static evfw_refusal run(const struct evfw_port *port, void *descriptor, struct admitted admitted) {
    struct evfw_transform_desc desc;
    memcpy(&desc, descriptor, sizeof desc);
    struct transform_job job;
    evfw_refusal refusal;
    if ((refusal = tensor_open(&job.input, &desc.input, desc.shape)) ||
        (refusal = tensor_open(&job.output, &desc.output, desc.shape)) ||
        (refusal = admit(&desc, admitted)))
        return refusal;

    struct evfw_binding ports[] = {
        tensor_binding(&job.input, &desc.input, false),
        tensor_binding(&job.output, &desc.output, true),
    };
    if ((refusal = evfw_bind(port, ports, 2)) || !job.input.size)
        return refusal;

    static transform_kernels_fn *const tiers[EVFW_ISA_COUNT] = EVFW_TIER_TABLE(transform_kernels);
    job.input.memory = ports[0].memory;
    job.output.memory = ports[1].memory;
    job.kernels = tiers[port->isa]();
    job.coefficients = (struct coefficients){desc.factor, desc.zero_point, desc.rounding};
    job.fill = (uint8_t)desc.fill;
    transform_walk(port, &job);
    return NULL;
}

#define TRANSFORM(name, ...)                                                                       \
    static evfw_refusal run_##name(const struct evfw_port *port, void *descriptor) {               \
        return run(port, descriptor, (struct admitted){__VA_ARGS__});                              \
    }                                                                                              \
    const struct evfw_operation evfw_##name = {.abi_version = 1,                                   \
                                               .descriptor_size =                                  \
                                                   sizeof(struct evfw_transform_desc),             \
                                               .run = run_##name}

TRANSFORM(cast, CASTS, LINEAR, LINEAR);
TRANSFORM(quant, QUANTS, LINEAR, LINEAR);
TRANSFORM(dequant, DEQUANTS, LINEAR, LINEAR);
TRANSFORM(tess, COPIES, LINEAR, TILED);
TRANSFORM(detess, COPIES, TILED, LINEAR);
TRANSFORM(cast_tess, NARROWINGS, LINEAR, TILED);
TRANSFORM(quant_tess, QUANTS, LINEAR, TILED);
TRANSFORM(detess_cast, WIDENINGS, EITHER_MLA, LINEAR);
TRANSFORM(detess_dequant, DEQUANTS, EITHER_MLA, LINEAR);
