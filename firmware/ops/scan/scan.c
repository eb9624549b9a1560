/* Scan: a column's wrapping prefix sums. One pass finds what each worker's rows start from. */
#include "common/column/column.h"
#include "descriptor.h"

enum { LEAST_ROWS_TO_DIVIDE = 32768 };

struct job {
    const struct evfw_port *port;
    const struct columns *columns;
    uint32_t *output;
    uint32_t *carries; /* for each part, the sum of the rows before it */
    uint32_t parts;
    bool inclusive;
};

static uint32_t part_start(const struct job *job, uint32_t part) {
    return evfw_split(job->columns->rows, part, job->parts);
}

static void add_part(const void *argument, uint32_t part, void *scratch) {
    const struct job *job = argument;
    job->carries[part + 1] = column_wrapping_sum(job->port, job->columns, part_start(job, part),
                                                 part_start(job, part + 1), scratch);
}

static uint32_t scan_run(const uint32_t *values, uint32_t *output, size_t count, uint32_t sum,
                         bool inclusive) {
    for (size_t row = 0; row < count; row++) {
        uint32_t before = sum;
        sum += values[row];
        output[row] = inclusive ? sum : before;
    }
    return sum;
}

static void scan_part(const void *argument, uint32_t part, void *scratch) {
    const struct job *job = argument;
    struct arena arena = arena_open(scratch);
    struct column_reader reader;
    column_open(&reader, job->columns, part_start(job, part), part_start(job, part + 1), false,
                &arena);
    uint32_t sum = job->carries[part];
    for (struct column_run run; column_next(&reader, &run);)
        sum = scan_run(run.values, job->output + run.first, run.count, sum, job->inclusive);
    arena_close(&arena);
}

static evfw_refusal run(const struct evfw_port *port, void *descriptor, struct evfw_table table) {
    struct evfw_scan_desc desc;
    memcpy(&desc, descriptor, sizeof desc);
    if (desc.inclusive > 1)
        return "inclusive: must be 0 or 1";
    if (desc.columns.type != COLUMN_UINT32 && desc.columns.type != COLUMN_INT32)
        return "columns.type: must be uint32 or int32";
    if (desc.columns.mask_chunks)
        return "columns.mask_chunks: must be 0";

    uint64_t size = (uint64_t)desc.columns.rows * sizeof(uint32_t);
    struct evfw_binding output = {desc.output, size, sizeof(uint32_t), true, NULL};
    struct columns columns;
    evfw_refusal refusal = columns_bind(port, &columns, &desc.columns, table, &output, 1);
    if (refusal)
        return refusal;

    uint32_t carries[EVFW_MAX_WORKERS] = {0};
    const struct job job = {
        .port = port,
        .columns = &columns,
        .output = (uint32_t *)output.memory,
        .carries = carries,
        .parts = columns.rows < LEAST_ROWS_TO_DIVIDE ? 1 : port->workers,
        .inclusive = desc.inclusive,
    };
    if (job.parts > 1)
        port->parallel_for(add_part, &job, job.parts - 1, size);
    for (size_t part = 1; part < job.parts; part++)
        carries[part] += carries[part - 1];
    port->parallel_for(scan_part, &job, job.parts, 2 * size);
    return NULL;
}

const struct evfw_operation evfw_scan = {
    .abi_version = 1, .descriptor_size = sizeof(struct evfw_scan_desc), .run_with_table = run};
