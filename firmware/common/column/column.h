/* Reads a chunked column and its mask as runs of rows.
 *
 * The table of chunks is too large to copy, and the host can rewrite it. So an entry is checked
 * again whenever it is read, and a reader that meets a bad one just ends early. */
#pragma once

#include "common/arena.h"
#include "descriptor.h"

enum { COLUMN_MAX_WRITTEN = 4 };

struct columns {
    enum column_type type;
    uint32_t rows;
    uint32_t value_chunks, mask_chunks;
    const volatile struct evfw_chunk *table;
    struct column_buffer {
        const uint8_t *memory;
        uint32_t address, size;
    } buffers[COLUMN_MAX_BUFFERS];
    struct evfw_span written[COLUMN_MAX_WRITTEN];
    uint32_t written_count;
};

/* Calls evfw_bind on the operation's other ports, of which at most COLUMN_MAX_WRITTEN are written,
 * and then checks the columns. `wire` is in the operation's own copy of the descriptor. */
evfw_refusal columns_bind(const struct evfw_port *port, struct columns *columns,
                          const struct evfw_columns *wire, struct evfw_table table,
                          struct evfw_binding *others, size_t other_count);

/* The bytes that one pass reads, for parallel_for. */
static inline uint64_t columns_traffic(const struct columns *columns, bool uses_mask) {
    return (uint64_t)columns->rows * (uses_mask && columns->mask_chunks ? 8 : 4);
}

/* Packed rows, valid until the next run is read. They may be the host's own memory, so a value
 * that decides an address must be read only once. */
struct column_run {
    uint32_t first, count;
    const uint32_t *values; /* the bits of each */
    const uint32_t *mask;   /* NULL if every row is selected */
};

struct column_cursor {
    uint32_t next, end;    /* entries of the table */
    uint32_t rows, stride; /* what is left of the current chunk */
    const uint8_t *at;
    uint32_t *packed; /* where strided rows are gathered */
};

struct column_reader {
    const struct columns *columns;
    uint32_t row, end;
    bool is_masked;
    struct column_cursor values, mask;
};

/* For rows first..end-1. It takes 16 KiB of the arena, and walks the table up to `first`. */
void column_open(struct column_reader *reader, const struct columns *columns, uint32_t first,
                 uint32_t end, bool uses_mask, struct arena *arena);

/* The next run, which is never empty; false after the last. */
bool column_next(struct column_reader *reader, struct column_run *run);

/* The rest is in totals.c. The first two functions divide their work among the workers. */

/* The bits of the least and greatest finite values, with -0 below +0. Both are 0 if none is. */
struct column_extent {
    bool found;
    uint32_t least, greatest;
};

struct column_extent column_extent(const struct evfw_port *port, const struct columns *columns,
                                   bool uses_mask);

/* The bits of the sum of the selected rows. */
uint32_t column_sum(const struct evfw_port *port, const struct columns *columns);

/* The wrapping sum of the selected rows in first..end-1, on the calling worker. */
uint32_t column_wrapping_sum(const struct evfw_port *port, const struct columns *columns,
                             uint32_t first, uint32_t end, void *scratch);
