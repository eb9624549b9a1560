/* Sums and extents of a whole column. */
#include "kernels.h"

/* A float sum adds the sums of blocks in order. One wave of them fits on the stack. */
enum { BLOCK_ROWS = 65536, WAVE_BLOCKS = 64, CANONICAL_NAN = 0x7FC00000 };

struct job {
    const struct evfw_port *port;
    const struct columns *columns;
    bool uses_mask;
    uint32_t parts;
    uint32_t first_block, blocks; /* of a float sum's wave */
    void *results;
};

static struct job job_of(const struct evfw_port *port, const struct columns *columns,
                         bool uses_mask, void *results) {
    uint32_t parts = columns->rows > BLOCK_ROWS ? port->workers : 1;
    return (struct job){port, columns, uses_mask, parts, 0, 0, results};
}

static uint32_t part_start(const struct job *job, uint32_t part) {
    return evfw_split(job->columns->rows, part, job->parts);
}

static void find_range_part(const void *argument, uint32_t part, void *scratch) {
    const struct job *job = argument;
    struct arena arena = arena_open(scratch);
    struct column_reader reader;
    column_open(&reader, job->columns, part_start(job, part), part_start(job, part + 1),
                job->uses_mask, &arena);
    struct key_range range = {INT32_MAX, INT32_MIN};
    for (struct column_run run; column_next(&reader, &run);)
        column_extend_range[job->port->isa](&run, job->columns->type, &range);
    ((struct key_range *)job->results)[part] = range;
    arena_close(&arena);
}

struct column_extent column_extent(const struct evfw_port *port, const struct columns *columns,
                                   bool uses_mask) {
    struct key_range ranges[EVFW_MAX_WORKERS], all = {INT32_MAX, INT32_MIN};
    const struct job job = job_of(port, columns, uses_mask, ranges);
    port->parallel_for(find_range_part, &job, job.parts, columns_traffic(columns, uses_mask));
    for (size_t part = 0; part < job.parts; part++) {
        all.least = ranges[part].least < all.least ? ranges[part].least : all.least;
        all.greatest = ranges[part].greatest > all.greatest ? ranges[part].greatest : all.greatest;
    }
    if (all.least > all.greatest)
        return (struct column_extent){false, 0, 0};
    return (struct column_extent){true, column_key(columns->type, (uint32_t)all.least),
                                  column_key(columns->type, (uint32_t)all.greatest)};
}

uint32_t column_wrapping_sum(const struct evfw_port *port, const struct columns *columns,
                             uint32_t first, uint32_t end, void *scratch) {
    struct arena arena = arena_open(scratch);
    struct column_reader reader;
    column_open(&reader, columns, first, end, true, &arena);
    uint32_t sum = 0;
    for (struct column_run run; column_next(&reader, &run);)
        sum += column_add_integers[port->isa](&run);
    arena_close(&arena);
    return sum;
}

static void add_integer_part(const void *argument, uint32_t part, void *scratch) {
    const struct job *job = argument;
    ((uint32_t *)job->results)[part] = column_wrapping_sum(
        job->port, job->columns, part_start(job, part), part_start(job, part + 1), scratch);
}

static uint32_t sum_integers(const struct evfw_port *port, const struct columns *columns) {
    uint32_t sums[EVFW_MAX_WORKERS], sum = 0;
    const struct job job = job_of(port, columns, true, sums);
    port->parallel_for(add_integer_part, &job, job.parts, columns_traffic(columns, true));
    for (size_t part = 0; part < job.parts; part++)
        sum += sums[part];
    return sum;
}

static uint32_t block_start(const struct job *job, uint32_t block) {
    uint64_t row = (uint64_t)(job->first_block + block) * BLOCK_ROWS;
    return row < job->columns->rows ? (uint32_t)row : job->columns->rows;
}

static void add_float_blocks(const void *argument, uint32_t part, void *scratch) {
    const struct job *job = argument;
    uint32_t block = evfw_split(job->blocks, part, job->parts);
    uint32_t end = evfw_split(job->blocks, part + 1, job->parts);
    struct arena arena = arena_open(scratch);
    struct column_reader reader;
    column_open(&reader, job->columns, block_start(job, block), block_start(job, end), true,
                &arena);
    for (; block < end; block++) {
        double lanes[COLUMN_SUM_LANES] = {0}, sum = 0;
        reader.end = block_start(job, block + 1);
        for (struct column_run run; column_next(&reader, &run);)
            column_add_floats[job->port->isa](&run, lanes);
        for (size_t lane = 0; lane < COLUMN_SUM_LANES; lane++)
            sum += lanes[lane];
        ((double *)job->results)[block] = sum;
    }
    arena_close(&arena);
}

static uint32_t sum_floats(const struct evfw_port *port, const struct columns *columns) {
    double sums[WAVE_BLOCKS], sum = 0;
    struct job job = job_of(port, columns, true, sums);
    uint32_t blocks = columns->rows / BLOCK_ROWS + (columns->rows % BLOCK_ROWS != 0);
    for (; job.first_block < blocks; job.first_block += job.blocks) {
        job.blocks = evfw_min(blocks - job.first_block, WAVE_BLOCKS);
        job.parts = evfw_min(port->workers, job.blocks);
        port->parallel_for(add_float_blocks, &job, job.parts, columns_traffic(columns, true));
        for (size_t block = 0; block < job.blocks; block++)
            sum += sums[block];
    }
    const uint32_t bits = float_bits((float)sum);
    /* Processors differ in which NaN an addition gives. */
    return (bits & INT32_MAX) > INFINITY_BITS ? CANONICAL_NAN : bits;
}

uint32_t column_sum(const struct evfw_port *port, const struct columns *columns) {
    return columns->type == COLUMN_FLOAT32 ? sum_floats(port, columns)
                                           : sum_integers(port, columns);
}
