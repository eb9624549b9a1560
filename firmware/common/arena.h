/* Divides a worker's scratch into the arrays that one task needs. */
#pragma once

#include "operation.h"

/* GCC announces ASan with a macro, and clang with a feature. */
#if defined(__SANITIZE_ADDRESS__)
#define ARENA_IS_CHECKED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define ARENA_IS_CHECKED
#endif
#endif

#if defined(ARENA_IS_CHECKED)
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

static inline bool arena_has_room(const struct arena *arena, size_t size) {
    return arena->used + evfw_round_up(size, EVFW_SCRATCH_ALIGNMENT) + ARENA_GAP <=
           EVFW_SCRATCH_BYTES;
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
