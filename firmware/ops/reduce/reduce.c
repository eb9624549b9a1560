/* Reduce: the sum, least or greatest of a column's selected rows. */
#include "common/column/column.h"
#include "descriptor.h"

static evfw_refusal run(const struct evfw_port *port, void *descriptor, struct evfw_table table) {
    struct evfw_reduce_desc desc;
    memcpy(&desc, descriptor, sizeof desc);
    if (desc.kind >= REDUCE_KIND_COUNT)
        return "kind: must be sum, min, max or extent";

    uint32_t results[2];
    size_t size = desc.kind == REDUCE_EXTENT ? sizeof results : sizeof *results;
    struct evfw_binding output = {desc.output, size, sizeof *results, true, NULL};
    struct columns columns;
    evfw_refusal refusal = columns_bind(port, &columns, &desc.columns, table, &output, 1);
    if (refusal)
        return refusal;

    if (desc.kind == REDUCE_SUM) {
        results[0] = column_sum(port, &columns);
    } else {
        struct column_extent extent = column_extent(port, &columns, true);
        results[0] = desc.kind == REDUCE_MAX ? extent.greatest : extent.least;
        results[1] = extent.greatest;
    }
    memcpy(output.memory, results, size);
    return NULL;
}

const struct evfw_operation evfw_reduce = {
    .abi_version = 1, .descriptor_size = sizeof(struct evfw_reduce_desc), .run_with_table = run};
