/* Checks a descriptor's header, hands it to its operation, and turns its spans into memory. */
#include "common/operation.h"

static evfw_refusal report_capabilities(const struct evfw_port *port, void *descriptor);

static const struct evfw_operation capabilities = {.abi_version = 1,
                                                   .descriptor_size =
                                                       sizeof(struct evfw_capabilities_desc),
                                                   .run = report_capabilities};

#define OPERATION(opcode, name) extern const struct evfw_operation evfw_##name;
#include "table.h"
#undef OPERATION

/* By opcode. The compiler warns if two operations have the same one. */
static const struct evfw_operation *const operations[EVFW_MAX_OPERATIONS] = {
    [EVFW_OP_CAPABILITIES] = &capabilities,
#define OPERATION(opcode, name) [opcode] = &evfw_##name,
#include "table.h"
};

static evfw_refusal report_capabilities(const struct evfw_port *port, void *descriptor) {
    struct evfw_capabilities_desc *reply = descriptor;
    uint32_t count = 0;
    for (uint16_t opcode = 0; opcode < EVFW_MAX_OPERATIONS; opcode++)
        if (operations[opcode])
            reply->operations[count++] =
                (struct evfw_capability){opcode, operations[opcode]->abi_version};
    reply->isa = port->isa;
    reply->workers = port->workers;
    reply->count = count;
    return NULL;
}

static enum evfw_status answer(struct evfw_header *header, enum evfw_status status,
                               const char *error) {
    header->status = status;
    header->rejected = 0;
    memset(header->error, 0, sizeof header->error);
    for (size_t i = 0; error && error[i] && i + 1 < sizeof header->error; i++)
        header->error[i] = error[i];
    return status;
}

static const char already_rejected[] = "rejected"; /* known by its address */

evfw_refusal evfw_reject(void *descriptor, const char *reason, float value) {
    struct evfw_header *header = descriptor;
    answer(header, EVFW_REJECTED, reason);
    header->rejected = value;
    return already_rejected;
}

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

enum evfw_status evfw_run(const struct evfw_port *port, void *descriptor, size_t capacity) {
    struct evfw_header header;
    if (capacity < sizeof header)
        return EVFW_MALFORMED;
    memcpy(&header, descriptor, sizeof header);
    if (header.magic != EVFW_MAGIC)
        return answer(descriptor, EVFW_MALFORMED, "header.magic: not an evrun descriptor");

    const struct evfw_operation *op =
        header.opcode < EVFW_MAX_OPERATIONS ? operations[header.opcode] : NULL;
    if (!op || op->abi_version != header.abi_version)
        return answer(descriptor, EVFW_UNSUPPORTED, "header.opcode: unknown at this ABI version");
    uint32_t most = op->descriptor_size + (op->run_with_table ? EVFW_MAX_TABLE_BYTES : 0);
    if (header.size < op->descriptor_size || header.size > most || header.size > capacity)
        return answer(descriptor, EVFW_MALFORMED, "header.size: wrong for this operation");
    const struct evfw_table table = {(uint8_t *)descriptor + op->descriptor_size,
                                     header.size - op->descriptor_size};
    evfw_refusal refusal = op->run_with_table ? op->run_with_table(port, descriptor, table)
                                              : op->run(port, descriptor);
    if (refusal == already_rejected)
        return EVFW_REJECTED;
    return answer(descriptor, refusal ? EVFW_MALFORMED : EVFW_OK, refusal);
}
