#pragma once

#include "evfw/wire.h"

enum { COLUMN_MAX_CHUNKS = 4096, COLUMN_MAX_BUFFERS = 64 };

enum column_type { COLUMN_UINT32, COLUMN_INT32, COLUMN_FLOAT32, COLUMN_TYPE_COUNT };

/* A column of values and its mask. Their chunks are the table that follows the descriptor. */
struct evfw_columns {
    uint32_t type;
    uint32_t rows;
    uint32_t value_chunks;
    uint32_t mask_chunks; /* these follow the values' chunks; 0 if there is no mask */
    struct evfw_span buffers[COLUMN_MAX_BUFFERS]; /* each covers its chunks; the rest are empty */
};

struct evfw_chunk {
    uint32_t buffer; /* an index into `buffers` */
    uint32_t offset; /* in bytes, from the start of that span */
    uint32_t rows;   /* if 0, the other fields are ignored */
    uint32_t stride; /* in bytes */
};

_Static_assert(sizeof(struct evfw_columns) == 16 + 64 * 16, "the wire has no padding");
_Static_assert(2 * COLUMN_MAX_CHUNKS * sizeof(struct evfw_chunk) <= EVFW_MAX_TABLE_BYTES,
               "the table holds both columns");
