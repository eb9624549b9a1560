#pragma once

#include "kernels.h"

struct argmax_job {
    struct tensor input, indices; /* of one shape, but `indices` has extent 1 along `axis` */
    uint32_t axis;
    const struct argmax_kernels *kernels;
};

/* Divides the outputs among the workers, and each share into blocks. */
void argmax_walk(const struct evfw_port *port, const struct argmax_job *job);
