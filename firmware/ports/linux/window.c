/* Maps buffers first-fit into a 32-bit window. A stray access meets an unmapped page. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/operation.h"
#include "port.h"

/* A 32-bit process has room for only part of the window. */
#define WINDOW_BYTES ((size_t)1 << (sizeof(size_t) > 4 ? 32 : 30))
enum { MAX_MAPPINGS = 16384 };

struct mapping {
    uint64_t buffer;
    uint32_t address, size;
};

static uint8_t *base;
static size_t page;
static struct mapping mappings[MAX_MAPPINGS]; /* in order of address */
static size_t mapped;

static void *map_nothing(void *at, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    return mmap(at, size, PROT_NONE, flags, -1, 0);
}

/* Leaving a hole, or the old pages, in the window would defeat its purpose. */
static void restore_gap(size_t address, size_t size) {
    if (map_nothing(base + address, size) == MAP_FAILED)
        abort();
}

bool window_reserve(void) {
    page = (size_t)sysconf(_SC_PAGESIZE);
    base = map_nothing(NULL, WINDOW_BYTES);
    return base != MAP_FAILED;
}

/* A failure is reported by the job that needs the buffer. */
void window_map(uint64_t buffer, int fd, uint32_t size, bool writable) {
    size_t address = page, needed = evfw_round_up(size, page) + page, index = 0;
    for (; index < mapped && address + needed > mappings[index].address; index++)
        address = mappings[index].address + evfw_round_up(mappings[index].size, page) + page;
    if (!size || mapped == MAX_MAPPINGS || address + needed > WINDOW_BYTES)
        return;
    int flags = MAP_SHARED | MAP_FIXED | MAP_POPULATE;
    if (mmap(base + address, size, PROT_READ | (writable ? PROT_WRITE : 0), flags, fd, 0) ==
        MAP_FAILED) {
        restore_gap(address, size);
        return;
    }
    memmove(&mappings[index + 1], &mappings[index], (mapped++ - index) * sizeof *mappings);
    mappings[index] = (struct mapping){buffer, (uint32_t)address, size};
}

static struct mapping *find(uint64_t buffer) {
    for (size_t i = 0; i < mapped; i++)
        if (mappings[i].buffer == buffer)
            return &mappings[i];
    return NULL;
}

void window_unmap(uint64_t buffer) {
    struct mapping *mapping = find(buffer);
    if (!mapping)
        return;
    restore_gap(mapping->address, mapping->size);
    memmove(mapping, mapping + 1, (size_t)(&mappings[--mapped] - mapping) * sizeof *mapping);
}

uint32_t window_address(uint64_t buffer, uint32_t offset) {
    const struct mapping *mapping = find(buffer);
    return mapping && offset < mapping->size ? mapping->address + offset : 0;
}

void *window_translate(uint32_t address, uint32_t size) {
    for (size_t i = 0; i < mapped && mappings[i].address <= address; i++)
        if ((uint64_t)address + size <= (uint64_t)mappings[i].address + mappings[i].size)
            return base + address;
    return NULL;
}
