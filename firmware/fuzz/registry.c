#include "registry.h"

#include "require.h"

const struct evfw_capabilities_desc *registry(void) {
    static struct evfw_capabilities_desc reply = {
        .header = {.magic = EVFW_MAGIC,
                   .opcode = EVFW_OP_CAPABILITIES,
                   .abi_version = 1,
                   .size = sizeof reply},
    };
    if (!reply.count)
        require(evfw_run(&(struct evfw_port){.workers = 1}, &reply, sizeof reply) == EVFW_OK,
                "the capability query was refused");
    return &reply;
}

size_t registry_index(struct outcome outcome) {
    const struct evfw_capabilities_desc *list = registry();
    size_t index = 0;
    while (index < list->count && (list->operations[index].opcode != outcome.opcode ||
                                   list->operations[index].abi_version != outcome.abi_version))
        index++;
    require(index < list->count, "an operation ran that the capability query does not list");
    return index;
}
