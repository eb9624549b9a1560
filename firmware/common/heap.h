/* Gives keys greatest first. It orders only as many as are taken, in bounded time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct heap {
    uint64_t *keys; /* the first is the greatest */
    size_t count;
};

struct heap heap_of(uint64_t *keys, size_t count);

/* There must be one. It stays in the array, just past the heap's new end. */
uint64_t heap_take(struct heap *heap);

void heap_replace_greatest(struct heap *heap, uint64_t key);
