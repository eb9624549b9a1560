/* Turns a descriptor's spans into memory that a kernel may touch. */
#include "operation.h"

static bool overlap(const struct evfw_span *a, const struct evfw_span *b) {
    return b->size && a->address < b->address + b->size && b->address < a->address + a->size;
}

evfw_refusal evfw_bind(const struct evfw_port *port, struct evfw_binding *bindings, size_t count) {
    for (size_t i = 0; i < count; i++) {
        struct evfw_binding *binding = &bindings[i];
        const struct evfw_span *span = &binding->span;
        if (span->size != binding->size)
            return "span.size: differs from what the geometry needs";
        binding->memory = NULL;
        if (!span->size)
            continue;
        if (!span->address || span->address > UINT32_MAX ||
            span->size > (uint64_t)UINT32_MAX + 1 - span->address)
            return "span.address: not a nonzero range of 32-bit addresses";
        if (span->address % binding->alignment)
            return "span.address: misaligned";
        for (size_t j = 0; j < i; j++)
            if ((binding->written || bindings[j].written) && overlap(span, &bindings[j].span))
                return "span.address: a written span overlaps another";
        binding->memory = port->translate((uint32_t)span->address, (uint32_t)span->size);
        if (!binding->memory)
            return "span.address: not mapped";
    }
    return NULL;
}
