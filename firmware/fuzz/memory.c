#include "memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include "require.h"

enum {
    MAX_SPANS = 64,
    MAX_JOB_BYTES = 1024 * 1024,
    MARGIN = 64 * 1024, /* poisoned, and a whole number of pages */
    REGION_BYTES = MARGIN + MAX_JOB_BYTES + MARGIN,
    WIDEST_VECTOR = 64,
};

/* Unmapped, on both sides of a region: no 32-bit offset leads from one span to another. */
#define GAP ((size_t)1 << 32)

static struct span {
    uint8_t *region;
    size_t size;
} spans[MAX_SPANS];
static size_t span_count, job_bytes;
static uint8_t noise_mask, noise_flip;

static uint8_t *map_region(void) {
    uint8_t *reserved = mmap(NULL, GAP + REGION_BYTES + GAP, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(reserved != MAP_FAILED &&
                !mprotect(reserved + GAP, REGION_BYTES, PROT_READ | PROT_WRITE),
            "cannot map a region for a span");
    ASAN_POISON_MEMORY_REGION(reserved + GAP, REGION_BYTES);
    return reserved + GAP;
}

/* Checking this loop would cost more than most jobs do. */
__attribute__((no_sanitize("address", "undefined"))) static void fill(uint8_t *bytes,
                                                                      uint32_t size) {
    const uint8_t mask = noise_mask, flip = noise_flip;
    for (uint32_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(i * i * 0x9E3779B1u >> 24 & mask) ^ flip;
}

void memory_reset(uint8_t mask, uint8_t flip) {
    for (size_t i = 0; i < span_count; i++)
        ASAN_POISON_MEMORY_REGION(spans[i].region + MARGIN, WIDEST_VECTOR + spans[i].size);
    span_count = job_bytes = 0;
    noise_mask = mask, noise_flip = flip;
}

void *memory_translate(uint32_t address, uint32_t size) {
    if (span_count == MAX_SPANS || size > MAX_JOB_BYTES - job_bytes)
        return NULL;
    struct span *span = &spans[span_count++];
    if (!span->region)
        span->region = map_region();
    span->size = size;
    job_bytes += size;

    /* As misaligned as its address. ASan sees the end exactly, and the start to a multiple of 8. */
    uint8_t *bytes = span->region + MARGIN + address % WIDEST_VECTOR;
    ASAN_UNPOISON_MEMORY_REGION(bytes, size);
    fill(bytes, size);
    return bytes;
}
