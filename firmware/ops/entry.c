/* Checks a descriptor's header and hands it to its operation. */
#include <string.h>

#include "operation.h"

static evfw_refusal report_capabilities(const struct evfw_port *port, void *descriptor);

static const struct evfw_operation capabilities = {
    EVFW_OP_CAPABILITIES, 1, sizeof(struct evfw_capabilities_desc), .run = report_capabilities};

static const struct evfw_operation *const registry[] = {
    &capabilities,     &evfw_histogram,       &evfw_preproc,     &evfw_cast,
    &evfw_quant,       &evfw_dequant,         &evfw_tess,        &evfw_detess,
    &evfw_cast_tess,   &evfw_quant_tess,      &evfw_detess_cast, &evfw_detess_dequant,
    &evfw_argmax,      &evfw_value_histogram, &evfw_scan,        &evfw_reduce,
    &evfw_tracker,     &evfw_simor_depth,     &evfw_fast,        &evfw_fast_brief,
    &evfw_super_point, &evfw_box_decode,
};

enum { REGISTERED = sizeof registry / sizeof *registry };
_Static_assert(REGISTERED <= EVFW_MAX_OPERATIONS, "the capability reply lists them all");

static evfw_refusal report_capabilities(const struct evfw_port *port, void *descriptor) {
    struct evfw_capabilities_desc *reply = descriptor;
    reply->isa = port->isa;
    reply->workers = port->workers;
    reply->count = REGISTERED;
    for (size_t i = 0; i < REGISTERED; i++)
        reply->operations[i] =
            (struct evfw_capability){registry[i]->opcode, registry[i]->abi_version};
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

enum evfw_status evfw_run(const struct evfw_port *port, void *descriptor, size_t capacity) {
    struct evfw_header header;
    if (capacity < sizeof header)
        return EVFW_MALFORMED;
    memcpy(&header, descriptor, sizeof header);
    if (header.magic != EVFW_MAGIC)
        return answer(descriptor, EVFW_MALFORMED, "header.magic: not an evrun descriptor");

    for (size_t i = 0; i < REGISTERED; i++) {
        const struct evfw_operation *op = registry[i];
        if (op->opcode != header.opcode || op->abi_version != header.abi_version)
            continue;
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
    return answer(descriptor, EVFW_UNSUPPORTED, "header.opcode: unknown at this ABI version");
}
