#include "column.h"

enum { ELEMENT = sizeof(uint32_t), GATHERED_ROWS = 2048 };

/* Moves a cursor to its next entry. Each field is read once, and only the copy is used. */
static evfw_refusal load_chunk(const struct columns *columns, struct column_cursor *cursor) {
    const volatile struct evfw_chunk *entry = &columns->table[cursor->next++];
    const struct evfw_chunk chunk = {entry->buffer, entry->offset, entry->rows, entry->stride};
    cursor->rows = 0;
    if (!chunk.rows)
        return NULL;
    if (chunk.buffer >= COLUMN_MAX_BUFFERS)
        return "chunk.buffer: must be 0..63";
    if (!chunk.stride || chunk.stride % ELEMENT || chunk.offset % ELEMENT)
        return "chunk.stride: must be positive, and like the offset a multiple of 4";
    const struct column_buffer *buffer = &columns->buffers[chunk.buffer];
    uint64_t size = (uint64_t)(chunk.rows - 1) * chunk.stride + ELEMENT;
    if (chunk.offset > buffer->size || size > buffer->size - chunk.offset)
        return "chunk.rows: reach past the end of their buffer";
    uint64_t address = (uint64_t)buffer->address + chunk.offset;
    for (size_t i = 0; i < columns->written_count; i++) {
        const struct evfw_span *written = &columns->written[i];
        if (address < written->address + written->size && written->address < address + size)
            return "chunk.offset: a written span overlaps the chunk";
    }
    cursor->at = buffer->memory + chunk.offset;
    cursor->rows = chunk.rows;
    cursor->stride = chunk.stride;
    return NULL;
}

static evfw_refusal check_column(const struct columns *columns, uint32_t first, uint32_t count) {
    struct column_cursor cursor = {.next = first, .end = first + count};
    uint64_t rows = 0;
    while (cursor.next < cursor.end) {
        evfw_refusal refusal = load_chunk(columns, &cursor);
        if (refusal)
            return refusal;
        rows += cursor.rows;
    }
    return rows == columns->rows ? NULL : "columns.rows: differs from the rows in the chunks";
}

/* A buffer's span may surround an output, so overlap is checked for each chunk instead. */
static evfw_refusal bind_buffers(const struct evfw_port *port, struct columns *columns,
                                 const struct evfw_span *spans) {
    for (size_t i = 0; i < COLUMN_MAX_BUFFERS; i++) {
        struct evfw_binding buffer = {spans[i], spans[i].size, ELEMENT, false, NULL};
        evfw_refusal refusal = evfw_bind(port, &buffer, 1);
        if (refusal)
            return refusal;
        columns->buffers[i] = (struct column_buffer){buffer.memory, (uint32_t)spans[i].address,
                                                     (uint32_t)spans[i].size};
    }
    return NULL;
}

evfw_refusal columns_bind(const struct evfw_port *port, struct columns *columns,
                          const struct evfw_columns *wire, struct evfw_table table,
                          struct evfw_binding *others, size_t other_count) {
    if (wire->type >= COLUMN_TYPE_COUNT)
        return "columns.type: must be uint32, int32 or float32";
    if (!wire->value_chunks || wire->value_chunks > COLUMN_MAX_CHUNKS)
        return "columns.value_chunks: must be 1..4096";
    if (wire->mask_chunks > COLUMN_MAX_CHUNKS)
        return "columns.mask_chunks: must be 0..4096";
    if (table.size != (wire->value_chunks + wire->mask_chunks) * sizeof(struct evfw_chunk))
        return "header.size: must cover one entry for each chunk";
    evfw_refusal refusal = evfw_bind(port, others, other_count);
    if (refusal || (refusal = bind_buffers(port, columns, wire->buffers)))
        return refusal;

    columns->type = wire->type;
    columns->rows = wire->rows;
    columns->value_chunks = wire->value_chunks;
    columns->mask_chunks = wire->mask_chunks;
    columns->table = table.entries;
    columns->written_count = 0;
    for (size_t i = 0; i < other_count; i++) {
        if (!others[i].written || !others[i].span.size)
            continue;
        if (columns->written_count == COLUMN_MAX_WRITTEN)
            __builtin_trap();
        columns->written[columns->written_count++] = others[i].span;
    }
    refusal = check_column(columns, 0, wire->value_chunks);
    if (refusal || !wire->mask_chunks)
        return refusal;
    return check_column(columns, wire->value_chunks, wire->mask_chunks);
}

/* Whether the cursor has a row, after passing any empty chunks. */
static bool has_rows(const struct columns *columns, struct column_cursor *cursor) {
    while (!cursor->rows && cursor->next < cursor->end)
        if (load_chunk(columns, cursor))
            cursor->next = cursor->end;
    return cursor->rows;
}

static void advance(struct column_cursor *cursor, uint32_t count) {
    cursor->rows -= count;
    if (cursor->rows) /* a stride after the last row may be outside the buffer */
        cursor->at += (size_t)count * cursor->stride;
}

static struct column_cursor seek(const struct columns *columns, uint32_t first_chunk,
                                 uint32_t chunks, uint32_t row, struct arena *arena) {
    struct column_cursor cursor = {.next = first_chunk, .end = first_chunk + chunks};
    cursor.packed = arena_take(arena, GATHERED_ROWS * ELEMENT);
    while (row && has_rows(columns, &cursor)) {
        uint32_t count = evfw_min(row, cursor.rows);
        advance(&cursor, count);
        row -= count;
    }
    return cursor;
}

void column_open(struct column_reader *reader, const struct columns *columns, uint32_t first,
                 uint32_t end, bool uses_mask, struct arena *arena) {
    uint32_t mask_chunks = uses_mask ? columns->mask_chunks : 0;
    reader->columns = columns;
    reader->row = first;
    reader->end = end;
    reader->is_masked = mask_chunks;
    reader->values = seek(columns, 0, columns->value_chunks, first, arena);
    reader->mask = seek(columns, columns->value_chunks, mask_chunks, first, arena);
}

/* How many of the wanted rows one run can take from a cursor. */
static uint32_t offer(const struct columns *columns, struct column_cursor *cursor,
                      uint32_t wanted) {
    if (!wanted || !has_rows(columns, cursor))
        return 0;
    uint32_t count = evfw_min(wanted, cursor->rows);
    return cursor->stride == ELEMENT ? count : evfw_min(count, GATHERED_ROWS);
}

static const uint32_t *take(struct column_cursor *cursor, uint32_t count) {
    const uint32_t *rows = (const uint32_t *)cursor->at;
    size_t step = cursor->stride / ELEMENT;
    advance(cursor, count);
    if (step == 1)
        return rows;
    uint32_t *packed = cursor->packed;
    for (size_t i = 0; i < count; i++)
        packed[i] = rows[i * step];
    return packed;
}

bool column_next(struct column_reader *reader, struct column_run *run) {
    uint32_t count = offer(reader->columns, &reader->values, reader->end - reader->row);
    if (reader->is_masked)
        count = offer(reader->columns, &reader->mask, count);
    if (!count)
        return false;
    run->first = reader->row;
    run->count = count;
    run->values = take(&reader->values, count);
    run->mask = reader->is_masked ? take(&reader->mask, count) : NULL;
    reader->row += count;
    return true;
}
