#include "box_decode/ranking.h"

/* Fills the hole at `top` with `moved`. That usually belongs near the bottom, so the hole goes all
 * the way down first, with no branch on the values. */
static void settle(candidate *heap, size_t count, size_t top, candidate moved) {
    size_t hole = top, child;
    while ((child = 2 * hole + 1) + 1 < count) {
        child += heap[child + 1] > heap[child];
        heap[hole] = heap[child];
        hole = child;
    }
    if (child < count) {
        heap[hole] = heap[child];
        hole = child;
    }
    for (; hole > top && heap[(hole - 1) / 2] < moved; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = moved;
}

struct ranking rank(candidate *candidates, size_t count) {
    for (size_t top = count / 2; top--;)
        settle(candidates, count, top, candidates[top]);
    return (struct ranking){candidates, count};
}

candidate take_best(struct ranking *ranking) {
    candidate *heap = ranking->heap;
    const candidate best = heap[0];
    const size_t last = --ranking->count;
    settle(heap, last, 0, heap[last]);
    return heap[last] = best;
}
