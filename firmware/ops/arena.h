/* Divides a worker's scratch into the arrays that one task needs. */
#pragma once

#include "operation.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
enum { ARENA_GAP = 64 };
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
enum { ARENA_GAP = 0 };
#endif

struct arena {
    uint8_t *base;
    size_t used;
};

static inline struct arena arena_open(void *scratch) {
    ASAN_POISON_MEMORY_REGION(scratch, EVFW_SCRATCH_BYTES);
    return (struct arena){scratch, 0};
}

static inline void arena_close(struct arena *arena) {
    ASAN_UNPOISON_MEMORY_REGION(arena->base, EVFW_SCRATCH_BYTES);
    arena->used = 0;
}

/* Aligned and uninitialised. Validation bounds every size, so running out is a firmware bug. */
static inline void *arena_take(struct arena *arena, size_t size) {
    uint8_t *start = arena->base + arena->used;
    arena->used += evfw_round_up(size, EVFW_SCRATCH_ALIGNMENT) + ARENA_GAP;
    if (arena->used > EVFW_SCRATCH_BYTES)
        __builtin_trap();
    ASAN_UNPOISON_MEMORY_REGION(start, size);
    return start;
}
