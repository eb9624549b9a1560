#include <string.h>

#include "descriptor.h"
#include "job.h"

static enum element element_of(const struct tensor *input) {
    switch (input->type) {
    case TENSOR_UINT8:
        return OF_UINT8;
    case TENSOR_INT8:
        return OF_INT8;
    case TENSOR_BFLOAT16:
        return input->storage == TENSOR_LINEAR ? OF_BFLOAT16 : OF_PLANES;
    default:
        return OF_FLOAT32;
    }
}

static evfw_refusal open_indices(struct tensor *indices, const struct evfw_argmax_desc *desc) {
    /* Addressing needs only the element's size. */
    struct evfw_tensor words = {.type = TENSOR_FLOAT32, .storage = TENSOR_LINEAR};
    uint32_t shape[TENSOR_AXES];
    memcpy(words.strides, desc->index_strides, sizeof words.strides);
    memcpy(shape, desc->shape, sizeof shape);
    shape[desc->axis] = 1;
    return tensor_open(indices, &words, shape);
}

static evfw_refusal open_job(struct argmax_job *job, const struct evfw_argmax_desc *desc) {
    if (desc->axis >= TENSOR_AXES)
        return "axis: not an axis of the shape";
    if (desc->input.type == TENSOR_FLOAT16)
        return "tensor.type: must be uint8, int8, bfloat16 or float32";
    evfw_refusal refusal;
    if ((refusal = tensor_open(&job->input, &desc->input, desc->shape)) ||
        (refusal = open_indices(&job->indices, desc)))
        return refusal;
    job->axis = desc->axis;
    const uint32_t extent = desc->shape[desc->axis];
    if (extent > INT32_MAX || (!extent && job->indices.size))
        return "shape: the reduced axis must have 1..INT32_MAX elements";
    return NULL;
}

static evfw_refusal run(const struct evfw_port *port, void *descriptor) {
    struct evfw_argmax_desc desc;
    memcpy(&desc, descriptor, sizeof desc);
    struct argmax_job job;
    evfw_refusal refusal = open_job(&job, &desc);
    if (refusal)
        return refusal;

    struct evfw_binding ports[] = {
        tensor_binding(&job.input, &desc.input, false),
        {desc.indices, job.indices.size, sizeof(int32_t), true, NULL},
    };
    if ((refusal = evfw_bind(port, ports, 2)) || !job.input.size)
        return refusal;

    static argmax_kernels_fn *const tiers[EVFW_ISA_COUNT] = EVFW_TIER_TABLE(argmax_kernels);
    job.input.memory = ports[0].memory;
    job.indices.memory = ports[1].memory;
    job.kernels = tiers[port->isa](element_of(&job.input));
    argmax_walk(port, &job);
    return NULL;
}

const struct evfw_operation evfw_argmax = {
    .abi_version = 1, .descriptor_size = sizeof(struct evfw_argmax_desc), .run = run};
