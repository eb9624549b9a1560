#include "heap.h"

/* Fills the hole at `top` with `moved`. That usually belongs near the bottom, so the hole goes all
 * the way down first, with no branch on the values. */
static void settle(uint64_t *keys, size_t count, size_t top, uint64_t moved) {
    size_t hole = top, child;
    while ((child = 2 * hole + 1) + 1 < count) {
        child += keys[child + 1] > keys[child];
        keys[hole] = keys[child];
        hole = child;
    }
    if (child < count) {
        keys[hole] = keys[child];
        hole = child;
    }
    for (; hole > top && keys[(hole - 1) / 2] < moved; hole = (hole - 1) / 2)
        keys[hole] = keys[(hole - 1) / 2];
    keys[hole] = moved;
}

struct heap heap_of(uint64_t *keys, size_t count) {
    for (size_t top = count / 2; top--;)
        settle(keys, count, top, keys[top]);
    return (struct heap){keys, count};
}

uint64_t heap_take(struct heap *heap) {
    const uint64_t greatest = heap->keys[0];
    const size_t last = --heap->count;
    settle(heap->keys, last, 0, heap->keys[last]);
    return heap->keys[last] = greatest;
}

void heap_replace_greatest(struct heap *heap, uint64_t key) {
    settle(heap->keys, heap->count, 0, key);
}
